package tpm

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	attestation "github.com/google/go-attestation/attest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/attest"
)

const (
	maxEndorsements  = 2
	maxIntermediates = 8
	// maxIntermediateBits keeps a stranger's chain cheap to check.
	maxIntermediateBits = 4096

	// From the TCG's EK Credential Profile, but for the first.
	oidSubjectAltName  = "2.5.29.17"
	oidEKCertificate   = "2.23.133.8.1"
	oidTPMManufacturer = "2.23.133.2.1"
)

// endorsementKey is one that the machine claims to have.
type endorsementKey struct {
	public crypto.PublicKey
	digest v1alpha1.SHA256
	isRSA  bool
}

// choose gives the first of the machine's keys that the identity admits, or says why none will do.
func choose(want *v1alpha1.TPMAttestation, shown *evidence, roots *x509.CertPool, now time.Time) (*endorsementKey, error) {
	switch count := len(shown.Endorsements); {
	case want.EndorsementKeySHA256 == "" && want.Certificate == nil:
		return nil, errors.New("the identity has neither tpm.endorsementKeySHA256 nor tpm.certificate")
	case want.Certificate != nil && roots == nil:
		return nil, errors.New("the identity asks for a TPM's certificate, and the approver runs without --tpm-ca")
	case count == 0 || count > maxEndorsements:
		return nil, fmt.Errorf("the evidence has %d endorsement keys, not 1 or %d", count, maxEndorsements)
	}
	var others, faults []string
	for _, offer := range shown.Endorsements {
		key, err := parseEndorsementKey(offer.Key)
		if err != nil {
			return nil, err
		}
		if want.EndorsementKeySHA256 != "" && !strings.EqualFold(want.EndorsementKeySHA256, string(key.digest)) {
			others = append(others, key.String())
			continue
		}
		if want.Certificate == nil {
			return key, nil
		}
		// Nothing links a TPM's two keys, so with both it could enrol as two machines.
		if !key.isRSA && want.EndorsementKeySHA256 == "" && want.Certificate.SerialNumber == "" {
			err = errors.New("only an RSA key counts with anySerialNumber")
		} else if err = checkCertificate(want.Certificate, key, offer.Certificate, shown.Chain, roots, now); err == nil {
			return key, nil
		}
		faults = append(faults, fmt.Sprintf("endorsement key %s: %v", key, err))
	}
	if len(faults) > 0 {
		return nil, errors.New(strings.Join(faults, "; "))
	}
	return nil, fmt.Errorf("the identity pins the endorsement key %s, and the machine shows %s", strings.ToLower(want.EndorsementKeySHA256), strings.Join(others, " and "))
}

func parseEndorsementKey(der []byte) (*endorsementKey, error) {
	public, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return nil, fmt.Errorf("an endorsement key cannot be read: %w", err)
	}
	rsaKey, isRSA := public.(*rsa.PublicKey)
	eccKey, isECC := public.(*ecdsa.PublicKey)
	if supported := isRSA && rsaKey.N.BitLen() == 2048 || isECC && eccKey.Curve == elliptic.P256(); !supported {
		return nil, errors.New("an endorsement key is neither RSA 2048 nor ECC P-256")
	}
	digest, err := enroll.KeyDigest(public)
	return &endorsementKey{public: public, digest: digest, isRSA: isRSA}, err
}

func (k *endorsementKey) String() string {
	if k.isRSA {
		return string(k.digest) + " (RSA)"
	}
	return string(k.digest) + " (ECC)"
}

func checkCertificate(want *v1alpha1.TPMCertificate, key *endorsementKey, stored, chain []byte, roots *x509.CertPool, now time.Time) error {
	if len(stored) == 0 {
		return errors.New("the TPM stores no certificate for it")
	}
	certificate, err := attestation.ParseEKCertificate(stored)
	if err != nil {
		return fmt.Errorf("its certificate cannot be read: %w", err)
	}
	if digest, _ := enroll.KeyDigest(certificate.PublicKey); digest != key.digest {
		return fmt.Errorf("its certificate is for another key, %s", digest)
	}
	if now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		return fmt.Errorf("its certificate is valid from %s to %s, and the approver's clock says %s", attest.Clock(certificate.NotBefore), attest.Clock(certificate.NotAfter), attest.Clock(now))
	}
	// Go does not know a SAN that holds only a directory name, which marksTPM reads.
	certificate.UnhandledCriticalExtensions = slices.DeleteFunc(certificate.UnhandledCriticalExtensions,
		func(id asn1.ObjectIdentifier) bool { return id.String() == oidSubjectAltName })
	options := x509.VerifyOptions{Roots: roots, Intermediates: intermediates(chain), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if _, err := certificate.Verify(options); err != nil {
		return fmt.Errorf("its certificate, issued by %q, does not chain to --tpm-ca: %w", certificate.Issuer, err)
	}
	// The CA may certify keys that are in no TPM, whose holders could answer any challenge.
	if certificate.IsCA || !marksTPM(certificate) {
		return errors.New("its certificate is not an endorsement certificate, which names a TPM's manufacturer or has the usage " + oidEKCertificate)
	}
	fields := []attest.Field{{Name: "issuerCommonName", Proven: certificate.Issuer.CommonName, Wanted: want.IssuerCommonName}}
	if want.SerialNumber != "" || !want.AnySerialNumber {
		serial, ok := new(big.Int).SetString(strings.ReplaceAll(strings.TrimPrefix(want.SerialNumber, "0x"), ":", ""), 16)
		if !ok {
			return fmt.Errorf("the identity's serialNumber %q is not hexadecimal", want.SerialNumber)
		}
		fields = append(fields, attest.Field{Name: "serialNumber", Proven: certificate.SerialNumber.Text(16), Wanted: serial.Text(16)})
	}
	if differences := attest.Differences(fields...); differences != "" {
		return fmt.Errorf("in its certificate, %s", differences)
	}
	return nil
}

// intermediates reads up to the first that is not a certificate, as padding is not.
func intermediates(chain []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	for range maxIntermediates {
		var next asn1.RawValue
		chain, _ = asn1.Unmarshal(chain, &next)
		certificate, err := x509.ParseCertificate(next.FullBytes)
		if err != nil {
			break
		}
		if key, isRSA := certificate.PublicKey.(*rsa.PublicKey); !isRSA || key.N.BitLen() <= maxIntermediateBits {
			pool.AddCert(certificate)
		}
	}
	return pool
}

func marksTPM(certificate *x509.Certificate) bool {
	var names []asn1.RawValue
	for _, extension := range certificate.Extensions {
		if extension.Id.String() == oidSubjectAltName {
			_, _ = asn1.Unmarshal(extension.Value, &names) // What cannot be read marks nothing.
		}
	}
	for _, name := range names {
		const directoryName = 4
		var sequence pkix.RDNSequence
		if _, err := asn1.Unmarshal(name.Bytes, &sequence); err == nil && name.Tag == directoryName &&
			slices.ContainsFunc(slices.Concat(sequence...), func(a pkix.AttributeTypeAndValue) bool { return a.Type.String() == oidTPMManufacturer }) {
			return true
		}
	}
	return slices.ContainsFunc(certificate.UnknownExtKeyUsage, func(id asn1.ObjectIdentifier) bool { return id.String() == oidEKCertificate })
}
