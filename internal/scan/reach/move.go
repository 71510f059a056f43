package reach

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"

	"nodemoat/internal/confine/probe"
	"nodemoat/internal/snapshot"
)

// The kinds of step. Each has a test that performs it on a real API server.
const (
	stepAdmin             = "admin-credential"
	stepMintToken         = "mint-token"
	stepReadTokenSecret   = "read-token-secret"
	stepCreateTokenSecret = "create-token-secret"
	stepImpersonate       = "impersonate"
	stepCreatePod         = "create-pod"
	stepExec              = "exec"
	stepKubeletExec       = "kubelet-exec"
	stepEphemeral         = "ephemeral-container"
	stepChangeImage       = "change-image"
	stepWorkload          = "change-workload"
	stepBind              = "bind"
	stepEscalate          = "escalate"
	stepApproveCSR        = "approve-csr"
	stepKubeletToken      = "kubelet-token"
	stepRelabel           = "relabel-node"
	stepDrawPod           = "draw-pod"
	stepRemovePolicy      = "remove-policy"
)

// StepKinds lists every kind of step that a path can hold, so that a test can demand one of each.
func StepKinds() []string {
	return []string{
		stepAdmin, stepMintToken, stepReadTokenSecret, stepCreateTokenSecret, stepImpersonate, stepCreatePod, stepExec, stepKubeletExec, stepEphemeral,
		stepChangeImage, stepWorkload, stepBind, stepEscalate, stepApproveCSR, stepKubeletToken, stepRelabel, stepDrawPod, stepRemovePolicy,
	}
}

// move is one step that some principals can take together.
type move struct {
	kind string
	to   principal
	// does follows "As <actor>, ".
	does   string
	actors []principal
	uses   []use
	// secret is the token Secret that the move reads.
	secret *snapshot.TokenSecret
}

// moves collects a principal's moves, the first to each target only.
type moves struct {
	*Analysis
	from    principal
	list    []move
	reached map[principal]bool
}

func (ms *moves) add(kind string, to principal, does string, uses ...use) {
	if !ms.reached[to] {
		ms.reached[to] = true
		ms.list = append(ms.list, move{kind: kind, to: to, does: does, actors: []principal{ms.from}, uses: uses})
	}
}

// movesOf lists what a principal can do alone, on any node.
func (a *Analysis) movesOf(p principal) []move {
	a = a.deciding(p)
	return memo(a.moves, p, func() []move { return a.findMoves(p) })
}

func (a *Analysis) findMoves(p principal) []move {
	ms := &moves{Analysis: a, from: p, reached: map[principal]bool{p: true}}
	switch p.kind {
	case namespaceAdminKind:
		for _, account := range a.accountsIn(p.name) {
			ms.add(stepMintToken, a.gained(account, probe.AnyNode), "mint a token for ServiceAccount "+account.String())
		}
	case anyKubeletKind:
		for _, f := range a.running {
			if f.Claim == probe.OwnNode {
				ms.add(stepKubeletToken, a.gained(f.Account, probe.AnyNode), "ask for the token of a pod of "+f.workload.String())
			}
		}
	default:
		for _, find := range []func(){ms.admin, ms.bind, ms.escalate, ms.impersonate, ms.mint, ms.readTokenSecrets, ms.createPods, ms.changeWorkloads, ms.enterPods, ms.approve} {
			// Nothing is shorter than a move to cluster-admin.
			if !ms.reached[principal{kind: clusterAdminKind}] {
				find()
			}
		}
	}
	return ms.list
}

func (ms *moves) admin() {
	h := ms.holding(ms.from)
	for _, right := range h.admin {
		if ms.removed.takes(ms.from, right) {
			continue
		}
		shown := h.grants[slices.IndexFunc(h.grants, func(g grant) bool { return g.right == right && g.verb == "escalate" })]
		does := "do anything: " + right.Binding.String() + " allows it"
		if policy := ms.gate.Enforcing(ms.from.Account); policy != "" && ms.from.kind == accountKind {
			does = "delete the binding of " + policy + " and " + does
		}
		ms.add(stepAdmin, principal{kind: clusterAdminKind}, does, use{ms.from, shown})
	}
}

// eachAccount adds a move to every account in a namespace that some use reaches.
func (ms *moves) eachAccount(kind string, claim probe.Claim, uses []use, reaches func(use, types.NamespacedName) (string, bool)) {
	for _, u := range uses {
		for _, account := range ms.accountsIn(u.scope.Namespace) {
			if to := ms.gained(account, claim); !ms.reached[to] {
				if does, found := reaches(u, account); found {
					ms.add(kind, to, does, u)
				}
			}
		}
	}
}

func byName(does string) func(use, types.NamespacedName) (string, bool) {
	return func(u use, account types.NamespacedName) (string, bool) {
		return does + " ServiceAccount " + account.String(), u.scope.Has(account.Namespace, account.Name)
	}
}

func (ms *moves) mint() {
	uses := ms.grants(ms.from, ruleTokenMint, nil)
	ms.eachAccount(stepMintToken, probe.AnyNode, ms.admitted(uses, func(attempt *probe.Attempt) { attempt.Bound = true }), byName("mint a token for"))
	ms.eachAccount(stepMintToken, probe.NoNode, ms.admitted(uses, nil), byName("mint an unbound token for"))
}

func (ms *moves) readTokenSecrets() {
	readers := ms.partsOf(ms.from).readSecrets
	for _, secret := range ms.tokenSecrets {
		to := ms.gained(accountOfSecret(secret), probe.NoNode)
		if u, found := first(readers, reaching(secret.Namespace, secret.Name)); found && !ms.reached[to] && secret != ms.removed.secret {
			ms.add(stepReadTokenSecret, to, fmt.Sprintf("read the long-lived token of %s from Secret %s/%s", to, secret.Namespace, secret.Name), u)
			ms.list[len(ms.list)-1].secret = secret
		}
	}
}

func (ms *moves) createPods() {
	ms.eachAccount(stepCreatePod, probe.AnyNode, ms.can(ms.from, rulePodCreate, is("create", "pods")), func(_ use, account types.NamespacedName) (string, bool) {
		return "create a pod on this node that runs as ServiceAccount " + account.String(), true
	})
}

func (ms *moves) changeWorkloads() {
	for _, u := range ms.can(ms.from, ruleWorkloadWrite, nil) {
		kind := u.action.resource.Kind
		changeable := map[string]string{}
		for _, w := range ms.workloadsIn(u.scope.Namespace) {
			if u.isUpdate() && w.Kind == kind && w.Group == u.action.resource.Group && u.scope.Has(w.Namespace, w.Name) && changeable[w.Namespace] == "" {
				changeable[w.Namespace] = w.String()
			}
		}
		ms.eachAccount(stepWorkload, probe.AnyNode, []use{u}, func(_ use, account types.NamespacedName) (string, bool) {
			if !u.isUpdate() {
				return fmt.Sprintf("create a %s that runs on this node as ServiceAccount %s", kind, account), true
			}
			return fmt.Sprintf("change %s to run on this node as ServiceAccount %s", changeable[account.Namespace], account), changeable[account.Namespace] != ""
		})
	}
}

func (ms *moves) enterPods() {
	// Until 1.35, a WebSocket exec needs only get.
	getSuffices := ms.version.LessThan(version.MajorMinor(1, 35))
	for _, way := range []struct {
		kind, does string
		uses       []use
	}{
		{stepExec, "run a command in", ms.can(ms.from, rulePodExec, func(g grant) bool { return g.path() == "pods/exec" && (g.verb == "create" || getSuffices) })},
		{stepKubeletExec, "have its kubelet run a command in", ms.can(ms.from, ruleNodeProxy, nil)},
		{stepEphemeral, "add an ephemeral container to", ms.can(ms.from, rulePodCreate, updates("pods/ephemeralcontainers"))},
		{stepChangeImage, "replace the image of", ms.admitted(ms.grants(ms.from, rulePodWrite, updates("pods")), changing(probe.Image()))},
	} {
		for _, u := range way.uses {
			for _, f := range ms.runningIn(u.scope.Namespace) {
				if !ms.reached[ms.elsewhere(f)] && reachesPodOf(u, f.workload) {
					ms.add(way.kind, ms.elsewhere(f), fmt.Sprintf("%s a pod of %s, and take its token", way.does, f.workload), u)
				}
			}
		}
	}
}

// elsewhere is the credential as found on a node of the intruder's choice.
func (a *Analysis) elsewhere(f foothold) principal {
	if f.Claim == probe.NoNode {
		return f.principal
	}
	return a.gained(f.Account, probe.AnyNode)
}

func reachesPodOf(u use, w *snapshot.Workload) bool {
	if len(u.scope.Names) == 0 {
		return u.scope.InNamespace(w.Namespace)
	}
	if u.power.id == ruleNodeProxy {
		return slices.ContainsFunc(w.Pods, func(pod *snapshot.Pod) bool { return u.scope.Has("", pod.Node) })
	}
	return slices.ContainsFunc(w.Pods, func(pod *snapshot.Pod) bool { return u.scope.Has(w.Namespace, pod.Name) }) ||
		w.Kind == "StatefulSet" && u.scope.Has(w.Namespace, w.Name+"-0")
}
