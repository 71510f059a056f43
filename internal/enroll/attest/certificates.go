package attest

import (
	"crypto/x509"

	"nodemoat/internal/pemfile"
)

// ReadCertificates reads a file of PEM, or of DER as TPM vendors publish.
func ReadCertificates(path string) ([]*x509.Certificate, error) {
	data, err := pemfile.Read(path)
	if err != nil {
		return nil, err
	}
	if certificates, err := x509.ParseCertificates(data); err == nil && len(certificates) > 0 {
		return certificates, nil
	}
	return pemfile.OnlyCertificates(path, data)
}

// ReadPool trusts every certificate in the files. It is nil if there are no files.
func ReadPool(paths ...string) (*x509.CertPool, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	var all []*x509.Certificate
	for _, path := range paths {
		certificates, err := ReadCertificates(path)
		if err != nil {
			return nil, err
		}
		all = append(all, certificates...)
	}
	return pemfile.Pool(all...), nil
}
