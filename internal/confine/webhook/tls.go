package webhook

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	certutil "k8s.io/client-go/util/cert"
)

// TLS names the webhook's files, which may be replaced while it runs.
type TLS struct {
	Cert, Key string
	// ClientCA, if set, must have signed each caller's certificate.
	ClientCA string
	// ClientNames, if any, are the only common names accepted.
	ClientNames []string
}

const maxPEM = 1 << 20

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxPEM+1))
	if err == nil && len(text) > maxPEM {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxPEM>>20)
	}
	return text, err
}

// ReadCA gives the certificates in a file as PEM, and nothing else that it holds, such as a key.
func ReadCA(path string) ([]byte, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	certificates, err := certutil.ParseCertsPEM(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certutil.EncodeCertificates(certificates...)
}

// keeper reads the files at each handshake, which costs far more, and keeps the
// last good ones while a renewal is half written.
type keeper struct {
	TLS
	logger logr.Logger
	expiry prometheus.Gauge

	mu        sync.Mutex
	texts     [3][]byte
	good      *tls.Config
	complaint string
}

func newKeeper(files TLS, logger logr.Logger, expiry prometheus.Gauge) (*keeper, error) {
	k := &keeper{TLS: files, logger: logger, expiry: expiry}
	return k, k.load()
}

func (k *keeper) config() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return k.current(), nil }}
}

func (k *keeper) current() *tls.Config {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.load(); err == nil {
		k.complaint = ""
	} else if err.Error() != k.complaint {
		k.complaint = err.Error()
		k.logger.Error(err, "Keeping the earlier certificates")
	}
	return k.good
}

func (k *keeper) load() (err error) {
	var texts [3][]byte
	for i, path := range []string{k.Cert, k.Key, k.ClientCA} {
		if path == "" {
			continue
		}
		if texts[i], err = readPEM(path); err != nil {
			return err
		}
	}
	if k.good != nil && slices.EqualFunc(texts[:], k.texts[:], bytes.Equal) {
		return nil
	}
	pair, err := tls.X509KeyPair(texts[0], texts[1])
	if err != nil {
		return fmt.Errorf("%s and %s: %w", k.Cert, k.Key, err)
	}
	// A resumed session would outlive the CA that admitted it.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true}
	if k.ClientCA != "" {
		if config.ClientCAs, err = certutil.NewPoolFromBytes(texts[2]); err != nil {
			return fmt.Errorf("%s: %w", k.ClientCA, err)
		}
		config.ClientAuth, config.VerifyConnection = tls.RequireAndVerifyClientCert, k.checkName
	}
	k.texts, k.good = texts, config
	k.expiry.Set(float64(pair.Leaf.NotAfter.Unix()))
	return nil
}

func (t TLS) checkName(state tls.ConnectionState) error {
	if name := state.PeerCertificates[0].Subject.CommonName; len(t.ClientNames) > 0 && !slices.Contains(t.ClientNames, name) {
		return fmt.Errorf("the client's name %q is not among --client-names", name)
	}
	return nil
}
