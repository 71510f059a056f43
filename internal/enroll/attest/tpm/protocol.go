// Package tpm proves a machine by its TPM 2.0, through credential activation.
//
// The machine shows its endorsement keys and an attestation key that is made for
// the kubelet's key. The approver encrypts a secret so that only the TPM with both
// can recover it, and the machine answers with an HMAC of the kubelet's key under
// that secret.
package tpm

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"

	"github.com/google/go-tpm/legacy/tpm2"

	"nodemoat/api/v1alpha1"
)

const version = 1

type evidence struct {
	Version      int           `json:"version"`
	Endorsements []endorsement `json:"endorsements"`
	// Chain has the DER of the intermediate CAs that the TPM stores, end to end.
	Chain          []byte         `json:"chain,omitempty"`
	AttestationKey attestationKey `json:"attestationKey"`
	Answer         *answer        `json:"answer,omitempty"`
}

type endorsement struct {
	// Key is a DER SubjectPublicKeyInfo.
	Key []byte `json:"key"`
	// Certificate is as the TPM stores it.
	Certificate []byte `json:"certificate,omitempty"`
}

// attestationKey holds the TPM's own encodings.
type attestationKey struct {
	Public      []byte `json:"public"`
	Creation    []byte `json:"creation"`
	Attestation []byte `json:"attestation"`
	Signature   []byte `json:"signature"`
}

type challenge struct {
	Version int `json:"version"`
	// EndorsementKey is the one that the approver chose.
	EndorsementKey v1alpha1.SHA256 `json:"endorsementKey"`
	Credential     []byte          `json:"credential"`
	Seed           []byte          `json:"seed"`
	Ticket         ticket          `json:"ticket"`
}

// ticket comes back with the answer, and lets the approver derive the secret again.
type ticket struct {
	// Issuer names the approver's process.
	Issuer string `json:"issuer"`
	// Expires is in Unix seconds, on the approver's clock.
	Expires int64 `json:"expires"`
}

type answer struct {
	Ticket ticket `json:"ticket"`
	Proof  []byte `json:"proof"`
}

// attestationKeyAttributes make a restricted signing key that was born in the TPM and cannot leave it.
const attestationKeyAttributes = tpm2.FlagSignerDefault | tpm2.FlagNoDA

// binding is the attestation key's policy, which no session can meet. It puts the
// kubelet's key into the name that a challenge is made for, so that no program that
// activates credentials for keys of its own can be made to answer one of ours.
func binding(key v1alpha1.SHA256) []byte {
	sum := sha256.Sum256([]byte("nodemoat tpm attestation key\x00" + key))
	return sum[:]
}

// proof shows knowledge of the secret, and is of use for one key only.
func proof(secret []byte, key v1alpha1.SHA256) []byte {
	return mac(secret, []byte("nodemoat tpm proof"), []byte(key))
}

func mac(key []byte, parts ...[]byte) []byte {
	h := hmac.New(sha256.New, key)
	for _, part := range parts {
		h.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		h.Write(part)
	}
	return h.Sum(nil)
}
