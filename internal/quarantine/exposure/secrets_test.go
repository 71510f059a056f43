package exposure_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/assets"
	"nodemoat/internal/testcluster/testchart"
)

func volumes() string {
	ref := func(name string) string { return "{namespace: refs-other, name: " + name + "}" }
	csi := func(refs string) string { return "csi: {driver: d, volumeHandle: h, " + refs + "}" }
	var manifest strings.Builder
	for i, v := range []struct{ claim, source string }{
		{"data", csi("nodeStageSecretRef: " + ref("s-stage") + ", nodePublishSecretRef: " + ref("s-publish") + ", nodeExpandSecretRef: " + ref("s-expand") +
			", controllerPublishSecretRef: " + ref("s-controller-publish") + ", controllerExpandSecretRef: " + ref("s-controller-expand"))},
		{"all-scratch", csi("nodeStageSecretRef: " + ref("s-pv-ephemeral"))},
		{"mirrors", csi("nodeStageSecretRef: " + ref("s-pv-mirrors"))},
		{"neighbours", csi("nodeStageSecretRef: " + ref("s-pv-neighbours"))},
		{"data", "azureFile: {shareName: x, secretName: s-pv-azure}"},
		{"data", "azureFile: {shareName: x, secretName: s-pv-azure-far, secretNamespace: refs-other}"},
		{"data", "cephfs: {monitors: [m], secretRef: {name: s-pv-cephfs}}"},
		{"data", "cinder: {volumeID: v, secretRef: " + ref("s-pv-cinder") + "}"},
		{"data", "flexVolume: {driver: d, secretRef: {name: s-pv-flex}}"},
		{"data", "iscsi: {targetPortal: p, iqn: 'iqn.2001-04.com.example:a', lun: 0, secretRef: {name: s-pv-iscsi}}"},
		{"data", "rbd: {monitors: [m], image: i, secretRef: {name: s-pv-rbd}}"},
		{"data", "rbd: {monitors: [m], image: i, secretRef: " + ref("s-pv-rbd-far") + "}"},
		{"data", "scaleIO: {gateway: g, system: s, volumeName: v, secretRef: {name: s-pv-scaleio}}"},
		{"data", "storageos: {volumeName: v, secretRef: " + ref("s-pv-storageos") + "}"},
	} {
		fmt.Fprintf(&manifest, "---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: refs-%d}, spec: {capacity: {storage: 1}, accessModes: [ReadWriteOnce], "+
			"claimRef: {namespace: refs, name: %s}, %s}}\n", i, v.claim, v.source)
	}
	return manifest.String()
}

func TestSecretsAreThoseThatTheKubeletMayGet(t *testing.T) {
	t.Parallel()
	pods, err := os.ReadFile("testdata/references.yaml")
	must(t, err)
	const debugger = `{"spec": {"ephemeralContainers": [{"name": "debug", "image": "i", "envFrom": [{"secretRef": {"name": "s-ephemeral"}}]}]}}`
	manifest := string(pods) + volumes()
	names := regexp.MustCompile(`\bs-[a-z-]+`).FindAllString(manifest+debugger, -1)
	slices.Sort(names)
	for _, version := range testcluster.Versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, version)
			w.Namespace(t, "refs")
			w.Apply(t, manifest)
			api := w.Client.CoreV1().Pods("refs")
			_, err := api.Patch(t.Context(), "all", types.MergePatchType, []byte(debugger), metav1.PatchOptions{}, "ephemeralcontainers")
			must(t, err)
			_, err = api.Patch(t.Context(), "finished", types.MergePatchType, []byte(`{"status": {"phase": "Succeeded"}}`), metav1.PatchOptions{}, "status")
			must(t, err)
			must(t, api.Delete(t.Context(), "terminating", metav1.DeleteOptions{}))

			e := record(t, w.role, "refs")
			var recorded []string
			for _, secret := range e.Secrets {
				recorded = append(recorded, secret.Namespace+"/"+secret.Name)
			}
			equal(t, "pods and Secrets", []int{int(e.Pods), len(recorded)}, []int{3, 33})
			equal(t, "the last", e.Secrets[len(recorded)-1], v1alpha1.ExposedSecret{Namespace: "refs-other", Name: "s-stage", Via: "PersistentVolume/refs-0"})
			// A running server of 1.30 does not notice a new ephemeral container.
			if version == assets.Oldest {
				recorded = slices.DeleteFunc(recorded, func(name string) bool { return name == "refs/s-ephemeral" })
			}
			config := w.Kubelet(t, "refs")
			config.QPS = -1
			kubelet := kubernetes.NewForConfigOrDie(config)
			w.Eventually(t, func() error {
				var allowed []string
				for _, namespace := range []string{"refs", "refs-other"} {
					for _, name := range slices.Compact(slices.Clone(names)) {
						if _, err := kubelet.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
							allowed = append(allowed, namespace+"/"+name)
						} else if !apierrors.IsForbidden(err) {
							return err
						}
					}
				}
				if diff := cmp.Diff(allowed, recorded); diff != "" {
					return fmt.Errorf("-allowed +recorded:\n%s", diff)
				}
				return nil
			})
		})
	}
}

func TestSecretsOfNodeConfigs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Newest)
	config := func(name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: %s, kind: NodeConfig, metadata: {name: %s}, spec: {%s}}\n", v1alpha1.APIVersion, name, spec)
	}
	w.Apply(t, "---\n{apiVersion: "+v1alpha1.APIVersion+", kind: NodeIdentity, metadata: {name: configured, labels: {pool: a}}}\n"+
		config("all", "secretRef: {name: everyones}")+
		config("mine", "secretRef: {name: as}, selector: {matchLabels: {pool: a}}")+
		config("theirs", "secretRef: {name: bs}, selector: {matchLabels: {pool: b}}")+
		config("inline", "ignition: {ignition: {version: 3.3.0}}"))
	equal(t, "with an identity", record(t, w.role, "configured").Secrets, []v1alpha1.ExposedSecret{
		{Namespace: testchart.Namespace, Name: "as", Via: "NodeConfig/mine"},
		{Namespace: testchart.Namespace, Name: "everyones", Via: "NodeConfig/all"},
	})
	equal(t, "without", record(t, w.role, "unconfigured").Secrets, nil)
}
