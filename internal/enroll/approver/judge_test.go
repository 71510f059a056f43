package approver

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"flag"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/attest"
)

// asKubelet fills in what the API server would.
func (a *application) asKubelet() *application {
	a.Spec.Username, a.Spec.Groups = a.body.Subject.CommonName, []string{"system:nodes"}
	return a
}

func running(t testing.TB, spec string) facts {
	return facts{Standing: enroll.Standing{Identity: identityOf(t, "n1", spec), Node: &corev1.Node{}}, mayRelay: true}
}

func wantDecision(t *testing.T, d decision, want action, reason, words string) {
	t.Helper()
	if d.action != want || d.reason != reason || !strings.Contains(d.message, words) {
		t.Errorf("got %s for %s: %s\nwant %s for %s: %s", d.action, d.reason, d.message, want, reason, words)
	}
}

func TestShape(t *testing.T) {
	rsaKey := func(bits int) func(*application) {
		key, err := rsa.GenerateKey(rand.Reader, bits)
		must(t, err)
		return func(a *application) {
			a.key, a.Spec.Usages = key, append(a.Spec.Usages, certificatesv1.UsageKeyEncipherment)
		}
	}
	p224, err := ecdsa.GenerateKey(elliptic.P224(), rand.Reader)
	must(t, err)
	_, edwards, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	for name, row := range map[string]struct {
		change        func(*application)
		action        action
		reason, words string
	}{
		"as a kubelet asks": {func(*application) {}, actApprove, ReasonApproved, ""},
		"RSA":               {rsaKey(2048), actApprove, ReasonApproved, ""},
		"Ed25519":           {func(a *application) { a.key = edwards }, actApprove, ReasonApproved, ""},
		"a year":            {func(a *application) { a.Spec.ExpirationSeconds = new(int32(365 * 24 * 3600)) }, actApprove, ReasonApproved, ""},
		"ten years":         {func(a *application) { a.Spec.ExpirationSeconds = new(int32(3650 * 24 * 3600)) }, actWait, ReasonLifetimeTooLong, "87600h"},
		"short RSA":         {rsaKey(1024), actDeny, ReasonMalformed, "1024 bits"},
		"short curve":       {func(a *application) { a.key = p224 }, actDeny, ReasonMalformed, "224 bits"},
		"no organization":   {func(a *application) { a.body.Subject.Organization = nil }, actDeny, ReasonMalformed, "organizations"},
		"both purposes": {func(a *application) {
			a.Spec.Usages = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth, certificatesv1.UsageServerAuth}
		}, actDeny, ReasonMalformed, "usages"},
		"signs certificates": {func(a *application) { a.Spec.Usages[0] = certificatesv1.UsageCertSign }, actDeny, ReasonMalformed, "cert sign"},
		"email":              {func(a *application) { a.body.EmailAddresses = []string{"a@example.com"} }, actDeny, ReasonMalformed, "email"},
		"URI":                {func(a *application) { a.body.URIs = []*url.URL{{Scheme: "spiffe", Host: "example.com"}} }, actDeny, ReasonMalformed, "URI"},
		"names the other way": {func(a *application) {
			a.body.DNSNames = []string{"n1"}[len(a.body.DNSNames):]
		}, actDeny, ReasonMalformed, "DNS name"},
		"too many names":         {func(a *application) { a.body.DNSNames = slices.Repeat([]string{"n1"}, maxNames+1) }, actDeny, ReasonMalformed, "1025 names"},
		"a kubelet's name alone": {func(a *application) { a.Spec.Groups = nil }, actWait, ReasonUnknownRequester, ""},
		"a longer name":          {func(a *application) { a.Spec.Username += "0" }, actDeny, ReasonOtherNode, "system:node:n10"},
	} {
		m := newMachine(t, "n1")
		for _, a := range []*application{m.request(nil), m.serving(nil, "n1")} {
			t.Run(name+"/"+a.Spec.SignerName, func(t *testing.T) {
				row.change(a.asKubelet())
				wantDecision(t, judge(parse(a.build(t)), running(t, "{}")), row.action, row.reason, row.words)
			})
		}
	}
}

func TestServingNames(t *testing.T) {
	const spec = `
addresses: [{type: InternalIP, address: "2001:DB8:0::7"}, {type: ExternalIP, address: "::ffff:192.0.2.7"}, {type: InternalDNS, address: N1.Example.}]
addressRanges: [198.51.100.9/24, "::ffff:203.0.113.0/121", "2001:db8:1::/48", 10.0.0.0/33]`
	for name, allowed := range map[string]bool{
		"n1": true, "N1.": true, "n1.example": true, "2001:db8::7": true, "192.0.2.7": true, "::ffff:192.0.2.7": true,
		"198.51.100.255": true, "203.0.113.127": true, "2001:db8:1:2::3": true,
		"n10": false, "*.example": false, "x.n1.example": false, "n1.example..": false, "kubernetes.default.svc": false, "localhost": false,
		"192.0.2.70": false, "198.51.101.0": false, "203.0.113.128": false, "2001:db8:2::": false, "10.0.0.0": false, "127.0.0.1": false,
	} {
		d := judge(parse(newMachine(t, "n1").serving(nil, "n1", name).asKubelet().build(t)), running(t, spec))
		if (d.action == actApprove) != allowed || !allowed && !strings.Contains(d.message, "10.0.0.0/33 is no network") {
			t.Errorf("%s: %s: %s", name, d.action, d.message)
		}
	}
}

func TestRequestThatIsOlderThanWhatItWouldReplace(t *testing.T) {
	now := metav1.Now()
	earlier := metav1.NewTime(now.Add(-time.Second))
	for _, at := range []metav1.Time{earlier, now} {
		a := newMachine(t, "n1").relayed(nil, "")
		a.CreationTimestamp = at
		recreated, rejoined := running(t, byAddress), running(t, rejoining)
		recreated.Identity.CreationTimestamp = now
		rejoined.Identity.Status.Enrollment = &v1alpha1.Enrollment{KeySHA256: "other", Method: "tpm", Subject: "ek", Time: now}
		rejoined.verdict = &attest.Verdict{Subject: "ek"}
		for _, f := range []facts{recreated, rejoined} {
			if d := judge(parse(a.build(t)), f); at == now {
				wantDecision(t, d, actApprove, ReasonApproved, "")
			} else {
				wantDecision(t, d, actDeny, ReasonOutdated, "n1")
			}
		}
	}
}

func TestAttestorOfANewerReleaseIsNotNone(t *testing.T) {
	f := running(t, byAddress+"attestation: {}")
	wantDecision(t, judge(parse(newMachine(t, "n1").relayed(nil, "").build(t)), f), actVerify, "", "")
}

func TestChainHoldsOnlyDescendantsAndComesToRest(t *testing.T) {
	must(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		enrollment := &v1alpha1.Enrollment{KeySHA256: "key0"}
		var all, present []issuance
		descends := map[v1alpha1.SHA256]bool{}
		for step := range rapid.IntRange(1, 30).Draw(t, "steps") {
			next := issuance{Credential: v1alpha1.Credential{
				KeySHA256: v1alpha1.SHA256(fmt.Sprint("key", step*rapid.IntRange(0, 1).Draw(t, "fresh key"))), CertificateSHA256: v1alpha1.SHA256(fmt.Sprint("certificate", step)),
			}}
			if next.renewal = len(all) > 0 && rapid.Bool().Draw(t, "renewal"); next.renewal {
				next.parent = rapid.SampledFrom(all).Draw(t, "parent").CertificateSHA256
			}
			descends[next.CertificateSHA256] = descends[next.parent] || !next.renewal && next.KeySHA256 == "key0"
			due := hasCertificate(enrollment.Credentials, next.parent) || !next.renewal && next.KeySHA256 == "key0"
			all = append(all, next)
			present = append(present[rapid.IntRange(0, len(present)).Draw(t, "deleted")/4:], next)

			enrollment.Credentials = chain(enrollment, present)
			again := chain(enrollment, present)
			if !slices.Equal(again, enrollment.Credentials) || len(again) > maxCredentials || due && !slices.Contains(again, next.Credential) ||
				slices.ContainsFunc(again, func(c v1alpha1.Credential) bool { return !descends[c.CertificateSHA256] }) {
				t.Fatalf("after %v the chain is %v, and then %v", next, enrollment.Credentials, again)
			}
		}
	})
}

func TestChainFindsAParentThatComesAfterItsChild(t *testing.T) {
	parent, child := v1alpha1.Credential{KeySHA256: "k0", CertificateSHA256: "c0"}, v1alpha1.Credential{KeySHA256: "k1", CertificateSHA256: "c1"}
	if got := chain(&v1alpha1.Enrollment{KeySHA256: "k0"}, []issuance{{child, true, "c0"}, {Credential: parent}}); len(got) != 2 {
		t.Errorf("the chain is %v", got)
	}
}

// FuzzJudge has no attestor's verdict, so nothing in a request may get it approved.
func FuzzJudge(f *testing.F) {
	m := newMachine(f, "n1")
	relayed := m.relayed(nil, "I am vm-1").build(f).Spec.Request
	for _, seed := range [][]byte{nil, m.request(nil).build(f).Spec.Request, m.serving(nil, "n1", home).build(f).Spec.Request, relayed, append(relayed, relayed...)} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	standing := running(f, external)
	standing.bootstrapTokens = true
	f.Fuzz(func(t *testing.T, request []byte, serving bool) {
		a := m.request(nil)
		if serving {
			a = m.serving(nil)
		}
		a.Spec.Request, a.Spec.Groups = request, []string{bootstrapGroup}
		if d := judge(parse(&a.csr), standing); d.action == actApprove || d.action != actVerify && (d.reason == "" || d.message == "") {
			t.Errorf("for %q the decision is %+v", nodeOf(&a.csr), d)
		}
	})
}
