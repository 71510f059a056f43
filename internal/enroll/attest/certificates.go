package attest

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is the most that a Secret holds, four times over.
const maxFileBytes = 4 << 20

// ReadCertificates reads a file of PEM, or of DER as TPM vendors publish. Unlike
// the standard library it skips nothing that is damaged.
func ReadCertificates(path string) ([]*x509.Certificate, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if certificates, err := x509.ParseCertificates(data); err == nil && len(certificates) > 0 {
		return certificates, nil
	}
	var certificates []*x509.Certificate
	var block []byte
	number, begin := 0, 0
	for line := range bytes.Lines(tidy(data)) {
		number++
		if bytes.HasPrefix(line, []byte("-----BEGIN")) {
			if begin != 0 {
				break
			}
			block, begin = nil, number
		}
		block = append(block, line...)
		if !bytes.HasPrefix(line, []byte("-----END")) {
			continue
		}
		if begin == 0 {
			return nil, fmt.Errorf("%s:%d: a PEM block ends that did not begin", path, number)
		}
		certificate, err := parseBlock(block)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, begin, err)
		}
		certificates, begin = append(certificates, certificate), 0
	}
	switch {
	case begin != 0:
		return nil, fmt.Errorf("%s:%d: the PEM block does not end", path, begin)
	case len(certificates) == 0:
		return nil, fmt.Errorf("%s holds no certificate, in PEM or DER", path)
	}
	return certificates, nil
}

func parseBlock(text []byte) (*x509.Certificate, error) {
	switch block, _ := pem.Decode(text); {
	case block == nil:
		return nil, errors.New("the PEM block is damaged")
	case block.Type != "CERTIFICATE":
		return nil, fmt.Errorf("the PEM block is a %q, not a certificate", block.Type)
	default:
		return x509.ParseCertificate(block.Bytes)
	}
}

// ReadPool trusts every certificate in the files. It is nil if there are no files.
func ReadPool(paths ...string) (*x509.CertPool, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	pool := x509.NewCertPool()
	for _, path := range paths {
		certificates, err := ReadCertificates(path)
		if err != nil {
			return nil, err
		}
		for _, certificate := range certificates {
			pool.AddCert(certificate)
		}
	}
	return pool, nil
}

// ReadKeyPair reads a certificate and its key from PEM.
func ReadKeyPair(certificatePath, keyPath string) (*tls.Certificate, error) {
	certificate, err := readFile(certificatePath)
	if err != nil {
		return nil, err
	}
	key, err := readFile(keyPath)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(tidy(certificate), tidy(key))
	if err != nil {
		return nil, fmt.Errorf("reading %s and %s: %w", certificatePath, keyPath, err)
	}
	return &pair, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return data, err
}

// tidy undoes what editors, web pages and cat do to PEM.
func tidy(data []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	var tidied []byte
	for line := range bytes.Lines(data) {
		tidied = append(append(tidied, bytes.Trim(line, " \t\n\u00a0\ufeff\x1a")...), '\n')
	}
	// A file with no last newline, and the next.
	return bytes.ReplaceAll(tidied, []byte("----------BEGIN"), []byte("-----\n-----BEGIN"))
}
