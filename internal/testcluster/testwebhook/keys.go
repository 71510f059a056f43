package testwebhook

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"nodemoat/internal/confine"
	"nodemoat/internal/confine/webhook"
	"nodemoat/internal/testcluster/testchart"
)

// ClientName is the common name of the API server's client certificate.
const ClientName = "kube-apiserver"

// Keys are a CA's files: the webhook's own, and the API server's client certificate.
type Keys struct {
	webhook.TLS
	Dir, CA string

	ca tls.Certificate
}

// NewKeys writes them to a folder that lasts as long as the test.
func NewKeys(t testing.TB) *Keys {
	t.Helper()
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	k := &Keys{Dir: dir, CA: in("ca.crt"), TLS: webhook.TLS{Cert: in("tls.crt"), Key: in("tls.key"), ClientCA: in("ca.crt"), ClientNames: []string{ClientName}}}
	k.ca = k.Issue(t, "test-ca")
	Write(t, k.ca, k.CA, in("ca.key"))
	Write(t, k.Issue(t, "webhook"), k.Cert, k.Key)
	Write(t, k.Issue(t, ClientName), in(webhook.ClientCertFile), in(webhook.ClientKeyFile))
	return k
}

// Issue gives a certificate for a client, and for the webhook on loopback or behind its Service.
func (k *Keys) Issue(t testing.TB, name string) tls.Certificate {
	t.Helper()
	public, key, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{confine.WebhookName + "." + testchart.Namespace + ".svc"},
		IsCA: k.ca.Leaf == nil, BasicConstraintsValid: true,
	}
	signer := k.ca
	if template.IsCA {
		signer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// Write stores a certificate and its key as PEM.
func Write(t testing.TB, pair tls.Certificate, certFile, keyFile string) {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err := errors.Join(err,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// Caller trusts the CA, and shows a certificate if it is given one.
func (k *Keys) Caller(certificates ...tls.Certificate) *http.Client {
	roots := x509.NewCertPool()
	roots.AddCert(k.ca.Leaf)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: certificates}, ForceAttemptHTTP2: true}}
}
