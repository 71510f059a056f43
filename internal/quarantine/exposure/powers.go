package exposure

import (
	"slices"
	"strings"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/rbac"
)

// anything is a scope's wildcard.
const anything = "*"

// power is a kind of reach, with the requests that give it.
type power struct {
	name v1alpha1.Power
	// words follow "can".
	words string
	// unheld is set if admission never sees it, so that a quarantine cannot stop it.
	unheld   bool
	requests []requests
}

type requests struct {
	// verbs and resources are separated by spaces.
	verbs, group, resources string
	namespaced              bool
	// only, if set, picks the names that matter.
	only func(name, node string) bool
}

// powers are in the order of urgency.
func powers() []power {
	const change, remove = "update patch", " delete deletecollection"
	ours := func(name, _ string) bool { return strings.HasPrefix(name, "nodemoat-quarantine") }
	own := func(name, node string) bool { return name == node }
	others := func(name, node string) bool { return name != node }
	definition := func(name, _ string) bool { return name == "quarantines."+v1alpha1.Group }
	return []power{
		{v1alpha1.PowerEditAdmission, "lift the quarantine by editing admission policies", true, []requests{
			{change + remove, "admissionregistration.k8s.io", "validatingadmissionpolicies validatingadmissionpolicybindings", false, ours},
		}},
		{v1alpha1.PowerImpersonate, "leave the quarantine by impersonating", true, []requests{
			{"impersonate", "", "users", false, nil},
			{"impersonate", "", "serviceaccounts", true, nil},
			{"impersonate:user-info", "authentication.k8s.io", "users", false, nil},
			{"impersonate:serviceaccount", "authentication.k8s.io", "serviceaccounts", true, nil},
			{"impersonate:arbitrary-node", "authentication.k8s.io", "nodes", false, others},
		}},
		{v1alpha1.PowerCallKubelets, "run commands through kubelets", true, []requests{{"get create", "", "nodes/proxy", false, others}}},
		// The answer to a patch holds the data.
		{v1alpha1.PowerReadSecrets, "read Secrets", true, []requests{{"get list watch patch", "", "secrets", true, nil}}},
		{v1alpha1.PowerMintTokens, "mint tokens that name no node", false, []requests{{"create", "", "serviceaccounts/token", true, nil}}},
		{v1alpha1.PowerGrantRights, "bind or escalate roles", false, []requests{{"bind escalate", "rbac.authorization.k8s.io", "roles clusterroles", true, nil}}},
		{v1alpha1.PowerApproveCertificates, "approve certificates", false, []requests{{change, "certificates.k8s.io", "certificatesigningrequests/approval", false, nil}}},
		{v1alpha1.PowerRunPods, "run pods", false, []requests{
			{"create", "", "pods", true, nil},
			{"create " + change, "", "replicationcontrollers", true, nil},
			{"create " + change, "apps", "daemonsets deployments replicasets statefulsets", true, nil},
			{"create " + change, "batch", "cronjobs", true, nil},
			{"create", "batch", "jobs", true, nil},
		}},
		{v1alpha1.PowerEnterPods, "exec into or change pods", false, []requests{
			{"get create", "", "pods/exec pods/attach", true, nil},
			{change, "", "pods pods/ephemeralcontainers", true, nil},
		}},
		{v1alpha1.PowerDeleteQuarantines, "delete the Quarantine", false, []requests{
			{remove, v1alpha1.Group, "quarantines", false, own},
			{remove, "apiextensions.k8s.io", "customresourcedefinitions", false, definition},
		}},
		{v1alpha1.PowerWriteNodes, "write Nodes", false, []requests{{change + " delete", "", "nodes nodes/status", false, nil}}},
	}
}

// reachOf gives an account's powers, in order.
func reachOf(all []power, rights rbac.Rights, node string) (reach []v1alpha1.Reach) {
	var readable []string
	for _, p := range all {
		found := v1alpha1.Reach{Power: p.name}
		for _, right := range rights.List {
			var scopes []string
			for _, r := range p.requests {
				scopes = append(scopes, r.scopes(right, node)...)
			}
			if p.name == v1alpha1.PowerMintTokens {
				scopes = append(scopes, tokenSecretScopes(right, readable)...)
			}
			if len(scopes) > 0 {
				found.Scopes, found.Bindings = append(found.Scopes, scopes...), append(found.Bindings, right.Binding.String())
			}
		}
		if len(found.Scopes) > 0 {
			found.Scopes, found.Bindings = widest(found.Scopes), sortedSet(found.Bindings)
			reach = append(reach, found)
		}
		if p.name == v1alpha1.PowerReadSecrets {
			readable = found.Scopes
		}
	}
	return reach
}

// tokenSecretScopes are where a right creates a Secret that the account can
// read back, once Kubernetes has put any account's token in it.
func tokenSecretScopes(right rbac.Right, readable []string) (scopes []string) {
	for _, created := range (requests{verbs: "create", resources: "secrets", namespaced: true}).scopes(right, "") {
		for _, read := range readable {
			if namespace, _, _ := strings.Cut(read, "/"); namespace == anything {
				scopes = append(scopes, created)
			} else if within(namespace+"/"+anything, created) {
				scopes = append(scopes, namespace+"/"+anything)
			}
		}
	}
	return scopes
}

func (r requests) scopes(right rbac.Right, node string) (scopes []string) {
	prefix := ""
	switch namespace := right.Binding.Namespace; {
	case r.namespaced && namespace == "":
		prefix = anything + "/"
	case r.namespaced:
		prefix = namespace + "/"
	case namespace != "":
		return nil
	}
	for verb := range strings.FieldsSeq(r.verbs) {
		for resource := range strings.FieldsSeq(r.resources) {
			if !right.Covers(verb, r.group, resource) {
				continue
			}
			// A rule for the name "" matches just the requests that have none.
			neverNamed := verb == "deletecollection" || verb == "create" && !strings.Contains(resource, "/")
			if names := right.Rule.ResourceNames; len(names) == 0 || slices.Contains(names, "") && (neverNamed || verb == "list" || verb == "watch") {
				return []string{prefix + anything}
			}
			for _, name := range right.Rule.ResourceNames {
				// RBAC has no wildcard for names, and a name with a slash is in no URL.
				if !neverNamed && name != "" && name != anything && (!r.namespaced || !strings.Contains(name, "/")) && (r.only == nil || r.only(name, node)) {
					scopes = append(scopes, prefix+name)
				}
			}
		}
	}
	return scopes
}

// widerThan lists the scopes that hold one, itself included.
func widerThan(scope string) []string {
	if namespace, name, namespaced := strings.Cut(scope, "/"); namespaced {
		return []string{scope, namespace + "/" + anything, anything + "/" + name, anything + "/" + anything}
	}
	return []string{scope, anything}
}

func within(scope, wider string) bool { return slices.Contains(widerThan(scope), wider) }

// widest sorts scopes, and drops those that another holds.
func widest(scopes []string) []string {
	all := sortedSet(scopes)
	return slices.DeleteFunc(slices.Clone(all), func(scope string) bool {
		return slices.ContainsFunc(widerThan(scope), func(wider string) bool { return wider != scope && has(all, wider) })
	})
}

func has(sorted []string, text string) bool {
	_, found := slices.BinarySearch(sorted, text)
	return found
}
