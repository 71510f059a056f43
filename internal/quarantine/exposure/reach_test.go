package exposure_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/testcluster/assets"
)

// Each case has an account, and a request that the server must allow just if reach is reported.
func TestReachAgreesWithTheAuthorizer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Oldest)
	const admission, rbac = "admissionregistration.k8s.io", "rbac.authorization.k8s.io"
	type request = authorizationv1.ResourceAttributes
	secret := func(verb, namespace, name string) request {
		return request{Verb: verb, Resource: "secrets", Namespace: namespace, Name: name}
	}
	unbind := request{Verb: "delete", Group: admission, Resource: "validatingadmissionpolicybindings", Name: "nodemoat-quarantine"}
	proxy := request{Verb: "get", Resource: "nodes", Subresource: "proxy", Name: "other"}
	cases := []struct {
		in, rules, want string
		witness         request
	}{
		{"", rule("watch", "", "secrets", "") + "," + rule("get", "", "secrets", "a"), "ReadSecrets=*/*", secret("watch", "", "")},
		{"reach", rule("list", "", "secrets", ""), "ReadSecrets=reach/*", secret("list", "reach", "")},
		{"", rule("get", "", "secrets", "b, a"), "ReadSecrets=*/a,*/b", secret("get", "x", "a")},
		{"reach", rule("list", "", "secrets", `""`), "ReadSecrets=reach/*", secret("list", "reach", "")},
		{"reach", rule("get", "", "secrets", `"*", ""`), "", secret("get", "reach", "a")},
		{"", rule("get", "v1", "secrets", ""), "", secret("get", "reach", "a")},
		{"reach", rule("create, get", "", "secrets", ""), "ReadSecrets=reach/* MintTokens=reach/*", secret("create", "reach", "")},
		{"reach", rule("create, get", "", "secrets", "a"), "ReadSecrets=reach/a", secret("get", "reach", "a")},
		{"", rule("delete", admission, "validatingadmissionpolicybindings", ""), "EditAdmission=*", unbind},
		{"", rule("delete", admission, "validatingadmissionpolicybindings", "nodemoat-quarantine"), "EditAdmission=nodemoat-quarantine", unbind},
		{"", rule("delete", admission, "validatingadmissionpolicybindings", "unrelated"), "", unbind},
		{"reach", rule(`"*"`, admission, `"*"`, ""), "", unbind},
		{"", rule("impersonate", "", "users", "admin"), "Impersonate=admin", request{Verb: "impersonate", Resource: "users", Name: "admin"}},
		{"", rule("get", "", `"*/proxy"`, ""), "CallKubelets=*", proxy},
		{"", rule("get", "", "nodes/proxy", "reach"), "", proxy},
		{"reach", rule("create", "", "serviceaccounts/token", "a"), "MintTokens=reach/a", request{Verb: "create", Resource: "serviceaccounts", Subresource: "token", Namespace: "reach", Name: "a"}},
		{"", rule("escalate", rbac, "clusterroles", ""), "GrantRights=*/*", request{Verb: "escalate", Group: rbac, Resource: "clusterroles"}},
		{"", rule("update", "certificates.k8s.io", "certificatesigningrequests/approval", ""), "ApproveCertificates=*",
			request{Verb: "update", Group: "certificates.k8s.io", Resource: "certificatesigningrequests", Subresource: "approval"}},
		{"reach", rule("patch", "apps", "daemonsets", "a"), "RunPods=reach/a", request{Verb: "patch", Group: "apps", Resource: "daemonsets", Namespace: "reach", Name: "a"}},
		{"reach", rule("create", "", "pods", "a"), "", request{Verb: "create", Resource: "pods", Namespace: "reach"}},
		{"", rule("create", "", "pods/exec", ""), "EnterPods=*/*", request{Verb: "create", Resource: "pods", Subresource: "exec", Namespace: "x", Name: "a"}},
		{"", rule("delete", v1alpha1.Group, "quarantines", ""), "DeleteQuarantines=*", request{Verb: "delete", Group: v1alpha1.Group, Resource: "quarantines", Name: "reach"}},
		{"", rule("patch", "", "nodes/status", ""), "WriteNodes=*", request{Verb: "patch", Resource: "nodes", Subresource: "status", Name: "other"}},
	}
	for i, tt := range cases {
		name := fmt.Sprint("reach-", i)
		w.Pod(t, "reach", name, name, "reach")
		w.grant(t, name, tt.in, account("reach", name), tt.rules)
	}
	lines := accountsOf(record(t, w.role, "reach"))
	for i, tt := range cases {
		if want := strings.TrimSpace(fmt.Sprintf("reach/reach-%d Mounted %s", i, tt.want)); !slices.Contains(lines, want) {
			t.Errorf("%q is not among %q", want, lines)
		}
		w.Eventually(t, func() error {
			review, err := w.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{User: fmt.Sprint("system:serviceaccount:reach:reach-", i), ResourceAttributes: &tt.witness},
			}, metav1.CreateOptions{})
			if err == nil && review.Status.Allowed != (tt.want != "") {
				return fmt.Errorf("under %s the server says %+v", tt.rules, review.Status)
			}
			return err
		})
	}
	if !strings.Contains(lines[0], "EditAdmission") || !strings.HasSuffix(lines[len(lines)-1], "Mounted") {
		t.Errorf("the most dangerous is not first: %q", lines)
	}
}

func TestAccounts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Newest)
	w.Pod(t, "accounts", "a", "mounted", "accounts")
	w.Pod(t, "accounts", "b", "elsewhere", "accounts-neighbour")
	w.Apply(t, `---
{apiVersion: v1, kind: Pod, metadata: {namespace: accounts, name: c}, spec: {nodeName: accounts, automountServiceAccountToken: false, containers: [{name: c, image: i}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: accounts, name: dangling}, roleRef: {kind: Role, name: gone}, subjects: [`+account("accounts", "mounted")+`]}`)
	w.grant(t, "accounts-group", "accounts", "{kind: Group, name: 'system:serviceaccounts:accounts'}", rule("create", "", "pods", ""))
	w.grant(t, "accounts-kubelet", "accounts", "{kind: User, name: 'system:node:accounts'}", rule("get", "", "secrets", ""))
	e := record(t, w.role, "accounts")
	equal(t, "accounts", accountsOf(e), []string{
		"/system:node:accounts Certificate ReadSecrets=accounts/*",
		"accounts/default Requestable RunPods=accounts/*",
		"accounts/mounted Mounted RunPods=accounts/*",
	})
	equal(t, "bindings", e.Accounts[0].Reach[0].Bindings, []string{"RoleBinding/accounts/accounts-kubelet"})
	equal(t, "unknowns", sharpen(t, w.Config, "accounts", e).Unknowns, []string{`Rights: RoleBinding/accounts/dangling refers to Role "gone", which does not exist`})
}

func tokenSecret(namespace, name, account string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {namespace: %s, name: %s, "+
		"annotations: {kubernetes.io/service-account.name: %s}}}\n", namespace, name, account)
}

func TestUnboundTokens(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Newest)
	for _, name := range []string{"ci", "odd", "github", "unreached"} {
		w.Account(t, "tokens", name)
	}
	w.Apply(t, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: tokens-far, name: old}, secrets: [{name: old-token-x7k2p}, {name: old-dockercfg-x7k2p}]}\n"+
		tokenSecret("tokens", "ci-token", "ci")+tokenSecret("tokens", "credentials", "odd")+tokenSecret("tokens", "unreached-token", "unreached")+
		tokenSecret("tokens-far", "old-token-x7k2p", "old")+`---
{apiVersion: v1, kind: Secret, metadata: {namespace: tokens, name: github-token}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: tokens, name: p}, spec: {nodeName: tokens, containers: [{name: c, image: i,
  envFrom: [{secretRef: {name: ci-token}}, {secretRef: {name: credentials}}, {secretRef: {name: github-token}}]}]}}`)
	w.grant(t, "tokens-ci", "tokens-far", account("tokens", "ci"), rule("list", "", "secrets", ""))
	w.grant(t, "tokens-old", "", account("tokens-far", "old"), rule("patch", "", "nodes", ""))
	w.grant(t, "tokens-odd", "tokens", account("tokens", "odd"), rule("create", "", "pods", ""))

	recorded := record(t, watching(w.role, func(r *http.Request) error {
		if r.Method != http.MethodGet || strings.Contains(r.URL.Path, "secrets") {
			t.Errorf("Record sent %s %s", r.Method, r.URL)
		}
		return nil
	}), "tokens")
	equal(t, "inferred", recorded.UnboundTokens, []v1alpha1.UnboundToken{
		{Namespace: "tokens", Secret: "ci-token", Account: "ci", Via: "Pod/p", Inferred: true},
		{Namespace: "tokens-far", Secret: "old-token-x7k2p", Account: "old", Via: "tokens/ci", Inferred: true},
		{Namespace: "tokens", Secret: "github-token", Account: "github", Via: "Pod/p", Inferred: true},
	})
	if len(recorded.Unknowns) != 1 || !strings.Contains(recorded.Unknowns[0], "inferred from names") {
		t.Errorf("the unknowns are %q", recorded.Unknowns)
	}

	// Neither the role nor a user with no rights can do better, or loses anything.
	for _, config := range []*rest.Config{w.role, w.User(t, "nobody")} {
		want := recorded.DeepCopy()
		want.Unknowns = slices.Insert(want.Unknowns, 0, "Token Secrets: no right to list secrets")
		equal(t, "without the right", sharpen(t, config, "tokens", recorded), want)
	}

	must(t, w.Client.RbacV1().RoleBindings("tokens-far").Delete(t.Context(), "tokens-ci", metav1.DeleteOptions{}))
	sharp := sharpen(t, watching(w.Config, func(r *http.Request) error {
		if strings.Contains(r.URL.Path, "secrets") && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadataList") {
			t.Errorf("Sharpen asked for more than metadata: %s", r.Header.Get("Accept"))
		}
		return nil
	}), "tokens", recorded)
	equal(t, "seen", sharp.UnboundTokens, []v1alpha1.UnboundToken{
		{Namespace: "tokens", Secret: "ci-token", Account: "ci", Via: "Pod/p"},
		{Namespace: "tokens", Secret: "credentials", Account: "odd", Via: "Pod/p"},
		{Namespace: "tokens-far", Secret: "old-token-x7k2p", Account: "old", Via: "tokens/ci"},
	})
	equal(t, "their accounts", accountsOf(sharp), []string{
		"tokens/ci Secret unbound ReadSecrets=tokens-far/*",
		"tokens/odd Secret unbound RunPods=tokens/*",
		"tokens-far/old Secret unbound WriteNodes=*",
		"tokens/default Mounted",
	})
	equal(t, "unknowns", sharp.Unknowns, nil)
}

// The text sorts rights by whether the quarantine stops them. The server must agree.
func TestWhatTheQuarantineDoesNotStop(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Newest)
	bound := w.PodToken(t, "held", "agent", "held")
	w.grant(t, "held", "", account("held", "agent"), rule("impersonate", "", "users", "'system:kube-scheduler'")+","+
		rule("delete", "admissionregistration.k8s.io", "validatingadmissionpolicybindings", "")+","+rule("delete", v1alpha1.Group, "quarantines", ""))
	w.grant(t, "held-here", "held", account("held", "agent")+",{kind: User, name: 'system:kube-scheduler'}", rule("get", "", "secrets", "")+","+rule("create", "", "pods", ""))
	w.Apply(t, tokenSecret("held", "agent-token", "agent")+"---\n{apiVersion: "+v1alpha1.APIVersion+", kind: Quarantine, metadata: {name: held}}")
	dryRun := []string{metav1.DryRunAll}
	runPod := func(config *rest.Config) error {
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods("held").Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}},
		}, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	agent := kubernetes.NewForConfigOrDie(bound)
	w.Eventually(t, func() error {
		if err := runPod(bound); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "nodemoat-quarantine") {
			return fmt.Errorf("the quarantine is not in force: %w", err)
		}
		return nil
	})
	must(t, runPod(w.TokenInSecret(t, bound, "held", "agent-token")))
	disguised := rest.CopyConfig(bound)
	disguised.Impersonate.UserName = "system:kube-scheduler"
	must(t, runPod(disguised))
	must(t, agent.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(t.Context(), "nodemoat-quarantine", metav1.DeleteOptions{DryRun: dryRun}))
	equal(t, "accounts", accountsOf(sharpen(t, w.Config, "held", record(t, w.role, "held"))), []string{
		"held/agent Mounted unbound EditAdmission=* Impersonate=system:kube-scheduler ReadSecrets=held/* RunPods=held/* DeleteQuarantines=*",
	})
}
