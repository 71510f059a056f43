package enroll

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"slices"

	"nodemoat/api/v1alpha1"
)

// Digest is the SHA-256 of a token's text or of a certificate's DER.
func Digest(data []byte) v1alpha1.SHA256 {
	sum := sha256.Sum256(data)
	return v1alpha1.SHA256(hex.EncodeToString(sum[:]))
}

// KeyDigest encodes the key afresh, so that one key has one digest however it was spelled.
func KeyDigest(key crypto.PublicKey) (v1alpha1.SHA256, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return "", fmt.Errorf("encoding a public key: %w", err)
	}
	return Digest(der), nil
}

// Holds reports whether a key is the one that an identity enrolled with, or a renewal chained to it.
func Holds(identity *v1alpha1.NodeIdentity, key v1alpha1.SHA256) bool {
	enrollment := identity.Status.Enrollment
	return enrollment != nil && key != "" && (enrollment.KeySHA256 == key ||
		slices.ContainsFunc(enrollment.Credentials, func(c v1alpha1.Credential) bool { return c.KeySHA256 == key }))
}
