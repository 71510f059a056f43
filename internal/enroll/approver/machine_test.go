package approver

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
)

// machine has a key, and says that it is a node.
type machine struct {
	name   string
	key    crypto.Signer
	digest v1alpha1.SHA256
}

func newMachine(t testing.TB, name string) machine {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	digest, err := enroll.KeyDigest(key.Public())
	must(t, err)
	return machine{name, key, digest}
}

// application is a CSR that a test may still change.
type application struct {
	from  *rest.Config
	key   crypto.Signer
	body  x509.CertificateRequest
	relay *enroll.Relay
	csr
}

// request asks for a client certificate as a kubelet does.
func (m machine) request(from *rest.Config) *application {
	a := &application{from: from, key: m.key}
	a.body.Subject = pkix.Name{CommonName: "system:node:" + m.name, Organization: []string{"system:nodes"}}
	a.GenerateName = "csr-"
	a.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
	a.Spec.Usages = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
	return a
}

func (m machine) relayed(from *rest.Config, evidence string) *application {
	a := m.request(from)
	a.relay = &enroll.Relay{Address: home, Evidence: []byte(evidence)}
	return a
}

func (m machine) serving(from *rest.Config, names ...string) *application {
	a := m.request(from)
	a.Spec.SignerName, a.Spec.Usages[1] = certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			a.body.IPAddresses = append(a.body.IPAddresses, ip)
		} else {
			a.body.DNSNames = append(a.body.DNSNames, name)
		}
	}
	return a
}

func (a *application) build(t testing.TB) *csr {
	t.Helper()
	der, err := x509.CreateCertificateRequest(rand.Reader, &a.body, a.key)
	must(t, err)
	c := a.DeepCopy()
	c.Spec.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	if a.relay != nil {
		c.Spec.Request, err = a.relay.Encode(der)
		must(t, err)
	}
	return c
}

// ticket follows a CSR that has been sent.
type ticket struct {
	w   world
	key crypto.Signer
	*csr
}

func (w world) send(a *application) ticket {
	w.t.Helper()
	c, err := kubernetes.NewForConfigOrDie(a.from).CertificatesV1().CertificateSigningRequests().Create(w.t.Context(), a.build(w.t), metav1.CreateOptions{})
	must(w.t, err)
	return ticket{w, a.key, c}
}

func (w world) relay(m machine, evidence string) ticket {
	w.t.Helper()
	return w.send(m.relayed(w.server, evidence))
}

// serve asks for a serving certificate as the node's kubelet.
func (w world) serve(name string, names ...string) ticket {
	w.t.Helper()
	return w.send(newMachine(w.t, name).serving(w.Kubelet(w.t, name), names...))
}

func (k ticket) read() *csr {
	k.w.t.Helper()
	c := &csr{}
	must(k.w.t, k.w.admin.Get(k.w.t.Context(), client.ObjectKeyFromObject(k.csr), c))
	return c
}

func (k ticket) await(kind certificatesv1.RequestConditionType, status corev1.ConditionStatus, reason string, words ...string) ticket {
	k.w.t.Helper()
	k.w.Eventually(k.w.t, func() error {
		*k.csr = *k.read()
		for _, c := range k.Status.Conditions {
			if c.Type == kind && c.Status == status && c.Reason == reason && containsAll(c.Message, words...) {
				return nil
			}
		}
		return fmt.Errorf("%s has %+v, want %s=%s for %s with %q", k.Name, k.Status.Conditions, kind, status, reason, words)
	})
	return k
}

func containsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

// waits also checks that no one has decided the request.
func (k ticket) waits(reason string, words ...string) ticket {
	k.w.t.Helper()
	if decided(k.await(enroll.ConditionWaiting, corev1.ConditionTrue, reason, words...).csr) {
		k.w.t.Fatalf("%s waits, and has %+v", k.Name, k.Status.Conditions)
	}
	return k
}

func (k ticket) denied(reason string, words ...string) {
	k.w.t.Helper()
	k.await(certificatesv1.CertificateDenied, corev1.ConditionTrue, reason, words...)
}

// granted waits for the approver's approval, and gives the certificate's holder.
func (k ticket) granted() *rest.Config {
	k.w.t.Helper()
	if k.await(certificatesv1.CertificateApproved, corev1.ConditionTrue, ReasonApproved); len(k.Status.Conditions) != 1 {
		k.w.t.Fatalf("%s is approved, and has %+v", k.Name, k.Status.Conditions)
	}
	return k.issued()
}

// issued waits for a certificate, whoever approved it.
func (k ticket) issued() *rest.Config {
	k.w.t.Helper()
	k.w.until(k.Name+" is issued", func() bool { *k.csr = *k.read(); return len(k.Status.Certificate) > 0 })
	key, err := keyutil.MarshalPrivateKeyToPEM(k.key)
	must(k.w.t, err)
	config := rest.AnonymousClientConfig(k.w.Config)
	config.CertData, config.KeyData = k.Status.Certificate, key
	return config
}

// recorded waits until the certificate is in its identity's chain.
func (k ticket) recorded() *rest.Config {
	k.w.t.Helper()
	config := k.issued()
	credential, _ := credentialIn(config.CertData)
	k.w.until("the certificate is on record", func() bool {
		enrollment := k.w.identity(nodeOf(k.csr)).Status.Enrollment
		return enrollment != nil && hasCertificate(enrollment.Credentials, credential.CertificateSHA256)
	})
	return config
}

func (k ticket) untouched() {
	k.w.t.Helper()
	if c := k.read(); len(c.Status.Conditions) > 0 {
		k.w.t.Fatalf("%s has %+v", k.Name, c.Status.Conditions)
	}
}

// settle returns once the approver has had a whole turn for a node that has an
// identity, with all CSRs so far. The second request can be answered only in a later turn.
func (w world) settle(name string) {
	w.t.Helper()
	for range 2 {
		w.send(newMachine(w.t, name).request(w.User(w.t, "bystander"))).waits(ReasonUnknownRequester)
	}
}
