package webhook

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"

	"nodemoat/internal/pemfile"
)

// TLS names the webhook's files, which may be replaced while it runs.
type TLS struct {
	Cert, Key string
	// ClientCA, if set, must have signed each caller's certificate.
	ClientCA string
	// ClientNames, if any, are the only common names accepted.
	ClientNames []string
}

// ReadCA gives the certificates in a file as PEM, and nothing else that it holds, such as a key.
func ReadCA(path string) ([]byte, error) {
	text, err := pemfile.Read(path)
	if err != nil {
		return nil, err
	}
	certificates, err := pemfile.Certificates(path, text)
	return pemfile.Encode(certificates...), err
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
		if texts[i], err = pemfile.Read(path); err != nil {
			return err
		}
	}
	if k.good != nil && slices.EqualFunc(texts[:], k.texts[:], bytes.Equal) {
		return nil
	}
	pair, err := pemfile.Pair(k.Cert, k.Key, texts[0], texts[1])
	if err != nil {
		return err
	}
	// A resumed session would outlive the CA that admitted it.
	config := &tls.Config{Certificates: []tls.Certificate{*pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true}
	if k.ClientCA != "" {
		authorities, err := pemfile.Certificates(k.ClientCA, texts[2])
		if err != nil {
			return err
		}
		config.ClientCAs = pemfile.Pool(authorities...)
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
