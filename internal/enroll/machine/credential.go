package machine

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"nodemoat/internal/pemfile"
)

const (
	nodePrefix = "system:node:"
	nodeGroup  = "system:nodes"
)

// credential is a key with a certificate, a kubelet's or its own.
type credential struct {
	tls.Certificate
	keyPEM []byte
}

// parseCredential reads a kubelet's certificate and key from one file.
func parseCredential(both []byte) (*credential, error) {
	pair, err := tls.X509KeyPair(both, both)
	if err != nil {
		return nil, err
	}
	c := &credential{Certificate: pair}
	if !strings.HasPrefix(pair.Leaf.Subject.CommonName, nodePrefix) || !validNode(c.node()) {
		return nil, fmt.Errorf("it is for %q, which is no node", pair.Leaf.Subject.CommonName)
	}
	c.keyPEM, err = keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey)
	return c, err
}

func validNode(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// selfSigned shows that the caller holds a key, and nothing else. It is valid by any clock.
func selfSigned(keyPEM []byte) (*credential, error) {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	signer, canSign := key.(crypto.Signer)
	if !canSign {
		return nil, errors.New("the key cannot sign")
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "nodemoat join"},
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &credential{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, keyPEM}, err
}

func (c *credential) node() string { return strings.TrimPrefix(c.Leaf.Subject.CommonName, nodePrefix) }

// validAt ignores the start: only a slow clock can be before it. The receiver may be nil.
func (c *credential) validAt(now time.Time) bool { return c != nil && now.Before(c.Leaf.NotAfter) }

// request gives a CSR for the key, as a kubelet would word it.
func (c *credential) request(node string) (string, error) {
	csr, err := certutil.MakeCSR(c.PrivateKey, &pkix.Name{CommonName: nodePrefix + node, Organization: []string{nodeGroup}}, nil, nil)
	return string(csr), err
}

// accept joins the key with the certificate that was issued for it, if that is
// the one asked for. The chain is not checked: a cluster may sign its kubelets'
// certificates with a CA that machines never see.
func (c *credential) accept(certificatePEM, node string) (both []byte, issued *credential, err error) {
	chain, err := certutil.ParseCertsPEM([]byte(certificatePEM))
	if err != nil {
		return nil, nil, err
	}
	both = append(pemfile.Encode(chain...), c.keyPEM...)
	switch issued, err = parseCredential(both); {
	case err != nil:
		return nil, nil, err
	case issued.node() != node || !slices.Equal(issued.Leaf.Subject.Organization, []string{nodeGroup}):
		return nil, nil, fmt.Errorf("it is for %q", issued.Leaf.Subject)
	case issued.Leaf.IsCA || !slices.Contains(issued.Leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth):
		return nil, nil, errors.New("it is not a client's")
	}
	return both, issued, nil
}
