package scan_test

import (
	"slices"
	"strings"
	"testing"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/plan"
	"nodemoat/internal/rbac"
	"nodemoat/internal/scan/finding"
)

// webhookFor is the configuration that confine prints for a manifest.
func webhookFor(t testing.TB, manifest string, mode v1alpha1.Mode) string {
	t.Helper()
	s := parse(t, manifest)
	chosen, err := plan.Make(s, rbac.New(s), plan.Options{Set: confine.DefaultSet, Mode: mode})
	if err != nil {
		t.Fatal(err)
	}
	text, err := confine.MarshalWebhook(confine.DefaultSet, confine.Endpoint{Namespace: "nodemoat-system"}, chosen.Policies())
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheWebhookIsCreditedOnlyWhereInForce(t *testing.T) {
	const (
		kubelets = "---\n{apiVersion: nodemoat.internal/v1alpha1, kind: NodeAgentPolicy, metadata: {name: kubelets}, spec: {kubelet: {}}}\n"
		pinned   = "---\n{apiVersion: v1, kind: Node, metadata: {name: a, annotations: {nodemoat.internal/addresses: 192.0.2.1}},\n" +
			" status: {addresses: [{type: InternalIP, address: 192.0.2.1}, {type: Hostname, address: a}]}}\n"
		spec = "pods: {evict: true, exec: true}, reads: {ownNode: [secrets]}"
	)
	rights := agent("ns/agent", "create pods/eviction")
	base := rights + agentPolicy("ns/agent", spec)
	policies, hook := policiesFor(t, base, v1alpha1.ModeDeny), webhookFor(t, base, v1alpha1.ModeDeny)
	evicts := base + policies + hook
	withExec := func(manifest string) string {
		return manifest + grantTo("exec", subject("ns/agent"), "", "create pods/exec")
	}
	execs := withExec(base + kubelets + policiesFor(t, base+kubelets, v1alpha1.ModeDeny) + hook)
	wide := rights + agentPolicy("ns/agent", "pods: {evict: true}, unconfined: [{group: '', resources: [pods/eviction], namespace: apps}]")
	for name, test := range map[string]struct {
		manifest, rule string
		status         finding.Status
		says           string
	}{
		"in force":            {evicts, "pod-evict", finding.Closed, "the webhook, under admission policy nodemoat-deny, refuses"},
		"no configuration":    {base + policies, "pod-evict", finding.Open, "has no webhook configuration"},
		"no policy":           {base + hook, "pod-evict", finding.Open, ""},
		"policy only warns":   {base + policiesFor(t, base, v1alpha1.ModeWarn) + hook, "pod-evict", finding.Open, "Warn mode"},
		"routed as for Warn":  {base + policies + webhookFor(t, base, v1alpha1.ModeWarn), "pod-evict", finding.Open, "when the webhook is away"},
		"stale":               {base + policies + webhookFor(t, rights+agentPolicy("ns/agent", "pods: {}"), v1alpha1.ModeDeny), "pod-evict", finding.Open, "does not list"},
		"made to fail open":   {base + policies + strings.Replace(hook, "Fail\n", "Ignore\n", 1), "pod-evict", finding.Open, "was edited"},
		"a namespace is left": {wide + policiesFor(t, wide, v1alpha1.ModeDeny) + hook, "pod-evict", finding.Open, "any Pod in apps"},
		"a neighbour deletes it": {evicts + agent("ns/other", "delete validatingwebhookconfigurations.admission"), "pod-evict", finding.Open,
			"ns/other can switch the webhook off"},
		"it deletes another":   {evicts + agent("ns/other", "delete validatingwebhookconfigurations.admission other"), "pod-evict", finding.Closed, ""},
		"runs on any node":     {evicts + workload("Deployment", "nodemoat-system/nodemoat-webhook", ""), "pod-evict", finding.Open, "nothing keeps it on trusted nodes"},
		"runs on trusted ones": {evicts + trustedWebhook(), "pod-evict", finding.Closed, ""},
		"a neighbour changes its Deployment": {evicts + trustedWebhook() + workload("DaemonSet", "ns/other", "") +
			grantTo("o", subject("ns/other"), "nodemoat-system", "patch deployments.apps"), "pod-evict", finding.Open, "ns/other can act as the webhook"},

		"exec, pinned":                        {execs + pinned, "pod-exec", finding.Closed, "the webhook"},
		"exec, an address from before":        {execs + strings.Replace(pinned, "address: 192.0.2.1", "address: 192.0.2.2", 1), "pod-exec", finding.Open, "already reports 192.0.2.2"},
		"exec, no Node":                       {execs, "pod-exec", finding.Open, "no Node with pinned addresses"},
		"exec, one Node unpinned":             {execs + pinned + node("b", "", ""), "pod-exec", finding.Open, "on node b, no NodeIdentity lists"},
		"exec, kubelets free":                 {withExec(evicts) + pinned, "pod-exec", finding.Open, "no policy for kubelets"},
		"exec, a neighbour writes addresses":  {execs + pinned + agent("ns/other", "patch nodes/status"), "pod-exec", finding.Open, "another's address"},
		"exec, a neighbour writes identities": {execs + pinned + agent("ns/other", "patch nodeidentities.nodemoat.internal"), "pod-exec", finding.Open, "another's address"},
		"eviction needs no address":           {evicts + agent("ns/other", "patch nodeidentities.nodemoat.internal"), "pod-evict", finding.Closed, ""},

		"reads, offline": {evicts + grantTo("s", subject("ns/agent"), "", "get secrets"), "secret-read", finding.Open, "only a scan of the live cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			findings := scanText(t, test.manifest).Findings
			f := findings[slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Rule == test.rule && f.Workload.Name == "agent" })]
			if f.Status != test.status || !strings.Contains(f.Message, test.says) {
				t.Errorf("%s: %s\nwant %s, saying %q", f.Status, f.Message, test.status, test.says)
			}
		})
	}
}

func trustedWebhook() string {
	return workload("Deployment", "nodemoat-system/nodemoat-webhook", "nodeSelector: {node-restriction.kubernetes.io/trusted: 'true'}")
}
