package enroll

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
)

const (
	// RelayVerb, on nodeidentities, is the right to relay machines' requests. The
	// approver believes a Relay only from a requester who has it.
	RelayVerb = "relay"
	// RelayedLabel, with the value "true", is on the CSRs that a join server makes.
	RelayedLabel = v1alpha1.Group + "/relayed"

	relayBlock = "NODEMOAT RELAY"
)

// The conditions that the approver puts on a CSR which it has judged, and neither
// approved nor denied. At most one is true at a time.
const (
	// ConditionWaiting has the reason, and what would mend it.
	ConditionWaiting certificatesv1.RequestConditionType = v1alpha1.Group + "/Waiting"
	// ConditionChallenged has a challenge as its message, in base64.
	ConditionChallenged certificatesv1.RequestConditionType = v1alpha1.Group + "/Challenged"
)

// Relay is what the join server adds to a machine's request. It is a second PEM
// block in spec.request, which no one can change afterwards.
type Relay struct {
	// Address is the caller's.
	Address  string `json:"address"`
	Evidence []byte `json:"evidence,omitempty"`
}

// Encode gives the spec.request for a certificate request in DER.
func (r Relay) Encode(request []byte) ([]byte, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("encoding a relayed request: %w", err)
	}
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}),
		pem.EncodeToMemory(&pem.Block{Type: relayBlock, Bytes: body})...), nil
}

// RelayOf reads a spec.request. It gives nil for one that no join server made.
func RelayOf(request []byte) (*Relay, error) {
	_, rest := pem.Decode(request)
	block, rest := pem.Decode(rest)
	if block == nil || block.Type != relayBlock {
		return nil, nil
	}
	if len(bytes.TrimSpace(rest)) > 0 {
		return nil, errors.New("there is more after the join server's block")
	}
	relay := &Relay{}
	if err := json.Unmarshal(block.Bytes, relay); err != nil {
		return nil, fmt.Errorf("reading the join server's block: %w", err)
	}
	return relay, nil
}

// Condition gives a CSR's condition of a type if it is true, or nil.
func Condition(csr *certificatesv1.CertificateSigningRequest, kind certificatesv1.RequestConditionType) *certificatesv1.CertificateSigningRequestCondition {
	for i, condition := range csr.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return &csr.Status.Conditions[i]
		}
	}
	return nil
}

// ChallengeOf gives the approver's challenge on a CSR, or nil.
func ChallengeOf(csr *certificatesv1.CertificateSigningRequest) []byte {
	condition := Condition(csr, ConditionChallenged)
	if condition == nil {
		return nil
	}
	challenge, err := base64.StdEncoding.DecodeString(condition.Message)
	if err != nil {
		return nil
	}
	return challenge
}
