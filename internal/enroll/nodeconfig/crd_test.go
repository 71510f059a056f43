package nodeconfig_test

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/nodeconfig"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/testchart"
)

// TestDefinition also holds Check to the server's rules, and the example to both.
func TestDefinition(t *testing.T) {
	for _, version := range testcluster.Versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			cluster := testcluster.Start(t, testcluster.WithVersion(version))
			testchart.Install(t, cluster)
			admin := testchart.Client(t, cluster.Config)
			for _, name := range []string{"identity.yaml", "configs.yaml"} {
				manifests, err := os.ReadFile(filepath.Join(testcluster.Root(t), "examples", "joining", name))
				must(t, err)
				cluster.Apply(t, string(manifests))
			}
			var secret corev1.Secret
			must(t, admin.Get(t.Context(), client.ObjectKey{Namespace: "nodemoat-system", Name: "payments-keys"}, &secret))
			var stored v1alpha1.NodeConfigList
			must(t, admin.List(t.Context(), &stored))
			if len(stored.Items) != 3 {
				t.Fatalf("the example has %d configs", len(stored.Items))
			}
			for _, object := range stored.Items {
				wantError(t, object.Name, nodeconfig.Check(&object, &secret).Err(), "")
			}

			const inline, ref = "ignition: {ignition: {version: 3.3.0}}", "secretRef: {name: payments-keys}"
			for spec, want := range map[string]string{
				inline:                          "",
				ref + ", reboot: true":          "",
				inline + ", phase: PreApproval": "",
				"":                              "exactly one of ignition and secretRef",
				inline + ", " + ref:             "exactly one of ignition and secretRef",
				ref + ", phase: PreApproval":    "spec.secretRef: Forbidden: a PreApproval config is public",
				inline + ", phase: Pre":         "spec.phase: Unsupported value",
				inline + ", phase: PreApproval, reboot: true": "spec.reboot: Forbidden: only a PostApproval config",
			} {
				object := &v1alpha1.NodeConfig{}
				must(t, yaml.UnmarshalStrict([]byte("{metadata: {name: a}, spec: {"+spec+"}}"), object))
				wantError(t, "Check of "+spec, nodeconfig.Check(object, &secret).Err(), want)
				wantError(t, "the server on "+spec, admin.Create(t.Context(), object, client.DryRunAll), want)
			}
			elsewhere := &v1alpha1.NodeConfig{Spec: v1alpha1.NodeConfigSpec{SecretRef: &v1alpha1.SecretKey{Name: "kube-system/keys"}}}
			elsewhere.Name = "a"
			wantError(t, "another namespace", admin.Create(t.Context(), elsewhere, client.DryRunAll), "spec.secretRef.name")

			private := &stored.Items[2]
			private.Spec.Phase = pre
			wantError(t, "making a Secret public", admin.Update(t.Context(), private), "a PreApproval config is public")
		})
	}
}
