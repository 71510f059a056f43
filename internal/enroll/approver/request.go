package approver

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/enroll"
)

type (
	csr     = certificatesv1.CertificateSigningRequest
	csrList = certificatesv1.CertificateSigningRequestList
)

// kind is what a request is for. The values are those of the metrics' label.
type kind string

const (
	kindRelayed   kind = "relayed"
	kindBootstrap kind = "bootstrap"
	kindRenewal   kind = "renewal"
	kindServing   kind = "serving"
	// kindOther asks for a client certificate, and is none of the above.
	kindOther kind = "other"
)

const (
	bootstrapGroup = "system:bootstrappers"
	minRSABits     = 2048
	minCurveBits   = 256
	maxNames       = 1024
)

// request is a CSR, parsed.
type request struct {
	*csr
	kind kind
	body *x509.CertificateRequest
	key  v1alpha1.SHA256
	// relay is set for kindRelayed. Anyone may have written it.
	relay enroll.Relay
	// fault is why the request can never be right.
	fault error
}

func forKubelet(c *csr) bool {
	return c.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName || c.Spec.SignerName == certificatesv1.KubeletServingSignerName
}

func decode(c *csr) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(c.Spec.Request)
	if block == nil {
		return nil, errors.New("it holds no PEM block")
	}
	return x509.ParseCertificateRequest(block.Bytes)
}

// nodeOf is the node whose certificate a CSR asks for, or empty.
func nodeOf(c *csr) string {
	if !forKubelet(c) {
		return ""
	}
	body, err := decode(c)
	if err != nil {
		return ""
	}
	if node, found := strings.CutPrefix(body.Subject.CommonName, admit.KubeletPrefix); found {
		return node
	}
	return ""
}

func byKubelet(c *csr) bool {
	return strings.HasPrefix(c.Spec.Username, admit.KubeletPrefix) && slices.Contains(c.Spec.Groups, user.NodesGroup)
}

// presented is the certificate with which the requester authenticated. It is
// empty before Kubernetes 1.32, and for a requester who showed none.
func presented(c *csr) v1alpha1.SHA256 {
	for _, id := range c.Spec.Extra[user.CredentialIDKey] {
		if digest, found := strings.CutPrefix(id, "X509SHA256="); found {
			return v1alpha1.SHA256(digest)
		}
	}
	return ""
}

// parse leaves the signature to the API server, which stores no request with a false one.
func parse(c *csr) *request {
	r := &request{csr: c, kind: kindOther}
	relay, relayErr := enroll.RelayOf(c.Spec.Request)
	switch {
	case c.Spec.SignerName == certificatesv1.KubeletServingSignerName:
		r.kind = kindServing
	case byKubelet(c):
		r.kind = kindRenewal
	case relayErr != nil:
		r.kind, r.fault = kindRelayed, relayErr
		return r
	case relay != nil:
		r.kind, r.relay = kindRelayed, *relay
	case slices.Contains(c.Spec.Groups, bootstrapGroup):
		r.kind = kindBootstrap
	}
	if r.body, r.fault = decode(c); r.fault != nil {
		return r
	}
	if r.fault = r.checkShape(); r.fault == nil {
		r.key, r.fault = enroll.KeyDigest(r.body.PublicKey)
	}
	return r
}

// first reports whether the request would enrol a machine.
func (r *request) first() bool { return r.kind == kindRelayed || r.kind == kindBootstrap }

// checkShape holds a request to what Kubernetes documents for its signer.
func (r *request) checkShape() error {
	names, purpose := len(r.body.DNSNames)+len(r.body.IPAddresses), certificatesv1.UsageClientAuth
	if r.kind == kindServing {
		purpose = certificatesv1.UsageServerAuth
	}
	usages := slices.DeleteFunc(slices.Clone(r.Spec.Usages), func(u certificatesv1.KeyUsage) bool { return u == certificatesv1.UsageKeyEncipherment })
	switch {
	case !slices.Equal(r.body.Subject.Organization, []string{user.NodesGroup}):
		return fmt.Errorf("its organizations are %q, and must be %s alone", r.body.Subject.Organization, user.NodesGroup)
	case len(usages) != 2 || !slices.Contains(usages, purpose) || !slices.Contains(usages, certificatesv1.UsageDigitalSignature):
		return fmt.Errorf("its usages are %q, and must be digital signature and %s, with or without key encipherment", r.Spec.Usages, purpose)
	case len(r.body.EmailAddresses)+len(r.body.URIs) > 0:
		return errors.New("it names an email address or a URI")
	case r.kind == kindServing && names == 0:
		return errors.New("it names no DNS name and no IP address")
	case names > maxNames:
		return fmt.Errorf("it has %d names and addresses, and may have %d", names, maxNames)
	case r.kind != kindServing && names > 0:
		return errors.New("it names a DNS name or an IP address, as no client certificate may")
	}
	return checkKey(r.body.PublicKey)
}

func checkKey(key crypto.PublicKey) error {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits {
			return fmt.Errorf("its RSA key has %d bits, and needs %d", bits, minRSABits)
		}
	case *ecdsa.PublicKey:
		if bits := key.Params().BitSize; bits < minCurveBits {
			return fmt.Errorf("its ECDSA key has %d bits, and needs %d", bits, minCurveBits)
		}
	case ed25519.PublicKey:
	default:
		return errors.New("its key is not an RSA, ECDSA or Ed25519 key")
	}
	return nil
}
