// Package keyfile reads certificates and tokens from files, and again when they change.
package keyfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 1 << 20
	// The least keeps a token from being guessed at the rate that the server allows.
	minTokenLength, maxTokenLength = 16, 512
)

// read gives UTF-8 with plain line ends and no blanks around a line.
func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return tidy(data), nil
}

func tidy(data []byte) []byte {
	var text []byte
	// Files that were joined have a byte order mark in the middle.
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "", "\x1a", "").Replace(string(data))) {
		text = append(append(text, strings.TrimSpace(line)...), '\n')
	}
	return text
}

// Tokens reads a file with one or more tokens, one to a line. Its errors quote none of them.
func Tokens(path string) ([]string, error) {
	text, err := read(path)
	if err != nil {
		return nil, err
	}
	return parseTokens(path, string(text))
}

func parseTokens(path, text string) ([]string, error) {
	var tokens []string
	for i, line := range strings.Split(text, "\n") {
		switch {
		case line == "" || line[0] == '#':
		case !WellFormed(line):
			return nil, fmt.Errorf("%s:%d: a token has at most %d visible ASCII characters, and no blank", path, i+1, maxTokenLength)
		case len(line) < minTokenLength:
			return nil, fmt.Errorf("%s:%d: a token has at least %d characters; make one with: openssl rand -hex 32", path, i+1, minTokenLength)
		default:
			tokens = append(tokens, line)
		}
	}
	if len(tokens) == 0 {
		return nil, fmt.Errorf("%s holds no token", path)
	}
	return tokens, nil
}

// WellFormed reports whether a token is safe in a header and as a line of a file.
func WellFormed(token string) bool {
	return token != "" && len(token) <= maxTokenLength && !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Authority is certificates to trust.
type Authority struct {
	// PEM is encoded afresh, so it holds no key or comment of the file's.
	PEM  string
	Pool *x509.CertPool
}

// NewAuthority trusts these certificates.
func NewAuthority(certificates ...*x509.Certificate) Authority {
	authority := Authority{Pool: x509.NewCertPool()}
	for _, certificate := range certificates {
		authority.PEM += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
		authority.Pool.AddCert(certificate)
	}
	return authority
}

// ReadAuthority reads a file with one or more certificates.
func ReadAuthority(path string) (Authority, error) {
	text, err := read(path)
	if err != nil {
		return Authority{}, err
	}
	return ParseAuthority(path, text)
}

// ParseAuthority reads PEM, which its errors call by a name.
func ParseAuthority(name string, text []byte) (Authority, error) {
	certificates, err := parseCertificates(name, text)
	return NewAuthority(certificates...), err
}

func parseCertificates(name string, text []byte) ([]*x509.Certificate, error) {
	const begin = "-----BEGIN CERTIFICATE-----"
	var certificates []*x509.Certificate
	// pem.Decode would pass over a damaged block in silence.
	parts := bytes.Split(text, []byte(begin))
	line := 1 + bytes.Count(parts[0], []byte("\n"))
	for _, part := range parts[1:] {
		block, _ := pem.Decode(append([]byte(begin), part...))
		if block == nil || block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("%s:%d: the certificate is damaged or cut short", name, line)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, line, err)
		}
		certificates = append(certificates, certificate)
		line += bytes.Count(part, []byte("\n"))
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("%s holds no certificate in PEM", name)
	}
	return certificates, nil
}

// Pair is a server's key and certificates.
type Pair struct {
	TLS tls.Certificate
	// Last ends the chain.
	Last *x509.Certificate
}

// ReadPair takes the same file twice if it holds both.
func ReadPair(certPath, keyPath string) (*Pair, error) {
	certText, err := read(certPath)
	if err != nil {
		return nil, err
	}
	chain, err := parseCertificates(certPath, certText)
	if err != nil {
		return nil, err
	}
	keyText, err := read(keyPath)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certText, keyText)
	if err != nil {
		return nil, fmt.Errorf("%s is not the key of %s: %w", keyPath, certPath, err)
	}
	return &Pair{TLS: pair, Last: chain[len(chain)-1]}, nil
}
