package attest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	at "nodemoat/internal/enroll/attest/attesttest"
	"nodemoat/internal/testcluster"
)

func TestValidation(t *testing.T) {
	t.Parallel()
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join(testcluster.Root(t), path))
		at.Must(t, err)
		return string(text)
	}
	const aws, gcp = `aws: {accountID: "012345678901", region: us-gov-west-1, instanceID: i-0123456789abcdef0}`, `gcp: {projectID: shop, zone: europe-west4-a`
	pin := "tpm: {endorsementKeySHA256: " + strings.Repeat("aB", 32)
	cases := map[string]string{
		"":                       "name exactly one",
		aws + ", external: {}":   "name exactly one",
		pin + "}":                "",
		pin + "0}":               "endorsementKeySHA256",
		pin[:len(pin)-1] + "g}":  "should match",
		"tpm: {rejoin: true}":    "give endorsementKeySHA256, certificate or both",
		"tpm: {certificate: {}}": "give either serialNumber or anySerialNumber",
		pin + ", certificate: {anySerialNumber: true}}":                       "",
		"tpm: {certificate: {anySerialNumber: false}}":                        "give either",
		"tpm: {certificate: {anySerialNumber: true, serialNumber: a1}}":       "give either",
		`tpm: {certificate: {anySerialNumber: true, issuerCommonName: ""}}`:   "at least 1",
		`tpm: {certificate: {serialNumber: "0A:1b", issuerCommonName: CA 7}}`: "",
		`tpm: {certificate: {serialNumber: "0x0A1", anySerialNumber: false}}`: "",
		`tpm: {certificate: {serialNumber: ""}}`:                              "should match",
		`tpm: {certificate: {serialNumber: 1234}}`:                            "must be of type string",
		gcp + ", instanceName: worker-7}":                                     "",
		gcp + `, instanceID: "18446744073709551615"}`:                         "",
		gcp + "}":                   "give instanceID, instanceName or both",
		gcp + `, instanceName: ""}`: "should match",
		`gcp: {projectID: "example.com:shop", zone: z, instanceName: w}`: "",
		`gcp: {projectID: "123456", zone: z, instanceName: w}`:           "should match",
		"gcp: {projectID: shop, instanceName: w}":                        "zone: Required",
		aws:                                     "",
		"aws: {}":                               "instanceID: Required",
		strings.Replace(aws, "-1,", "-1a,", 1):  "region",
		strings.Replace(aws, `"0`, `"`, 1):      "accountID",
		strings.Replace(aws, " i-", " ami-", 1): "instanceID",
		"external: {}":                          "",
		"external: {parameters: {tag: " + strings.Repeat("a", 4097) + "}}": "Too long",
	}
	examples := regexp.MustCompile(`(?m)^  attestation:\n((?:    .*\n)+)`).FindAllStringSubmatch(read("docs/attestors.md"), -1)
	if len(examples) < 4 {
		t.Fatalf("the manual has %d examples", len(examples))
	}
	for _, example := range examples {
		flow, err := yaml.YAMLToJSON([]byte(example[1]))
		at.Must(t, err)
		cases[string(flow[1:len(flow)-1])] = ""
	}
	for _, version := range testcluster.Versions() {
		t.Run(version, func(t *testing.T) {
			c := testcluster.Start(t, testcluster.WithVersion(version))
			c.Apply(t, read("deploy/chart/definitions/nodemoat.internal_nodeidentities.yaml"))
			identities := c.Dynamic.Resource(schema.GroupVersionResource{Group: v1alpha1.Group, Version: "v1alpha1", Resource: "nodeidentities"})
			for attestation, refusal := range cases {
				var identity unstructured.Unstructured
				at.Must(t, yaml.Unmarshal(fmt.Appendf(nil, "apiVersion: %s\nkind: NodeIdentity\nmetadata: {name: a}\nspec: {attestation: {%s}}", v1alpha1.APIVersion, attestation), &identity))
				_, err := identities.Create(t.Context(), &identity, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: "Strict"})
				if refusal == "" && err != nil || refusal != "" && (!apierrors.IsInvalid(err) || !strings.Contains(err.Error(), refusal)) {
					t.Errorf("%.200s: got %v, want %q", attestation, err, refusal)
				}
			}
		})
	}
}
