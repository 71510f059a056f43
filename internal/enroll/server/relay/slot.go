package relay

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strconv"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/approver"
)

const (
	// Slots is how many CSRs one identity can have.
	Slots = 3
	// The chart's policy repeats this.
	namePrefix = "nodemoat-relay-"
)

// Name is the CSR that fills one of a node's slots.
func Name(node string, slot int) string { return namePrefix + node + "-" + strconv.Itoa(slot) }

func parseName(name string) (node string, slot int, ok bool) {
	for slot := range Slots {
		if rest, ok := strings.CutSuffix(name, "-"+strconv.Itoa(slot)); ok {
			node, ok = strings.CutPrefix(rest, namePrefix)
			return node, slot, ok
		}
	}
	return "", 0, false
}

// State is how far the approver has come with a CSR.
type State int

// The unproven states are in the order in which they give up a slot.
const (
	Unjudged State = iota
	Denied
	Waiting
	Challenged
	Approved
)

// Slot is what matters of a relayed CSR.
type Slot struct {
	Name  string
	State State
	// Since is when this process first saw the state, so that no other clock counts.
	Since time.Time
	// Message is the approver's or the signer's, if Denied or Waiting.
	Message   string
	Challenge []byte
	// Certificate is empty until the signer has acted.
	Certificate []byte

	uid      types.UID
	version  string
	reason   string
	key      v1alpha1.SHA256
	relay    v1alpha1.SHA256
	notAfter time.Time
	gone     bool
}

func (s Slot) decided() bool {
	return s.State != Unjudged && (s.State != Approved || len(s.Certificate) > 0)
}

func slotOf(csr *certificatesv1.CertificateSigningRequest) Slot {
	s := Slot{Name: csr.Name, uid: csr.UID, version: csr.ResourceVersion}
	if block, rest := pem.Decode(csr.Spec.Request); block != nil {
		s.relay = enroll.Digest(rest)
		if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
			// A key with no digest is no caller's.
			s.key, _ = enroll.KeyDigest(request.PublicKey)
		}
	}
	for _, sign := range []struct {
		condition certificatesv1.RequestConditionType
		state     State
	}{
		{certificatesv1.CertificateDenied, Denied},
		{certificatesv1.CertificateFailed, Denied},
		// The approver's word counts, whoever else has approved.
		{enroll.ConditionWaiting, Waiting},
		{enroll.ConditionChallenged, Challenged},
		{certificatesv1.CertificateApproved, Approved},
	} {
		if condition := enroll.Condition(csr, sign.condition); condition != nil {
			s.State, s.reason, s.Message = sign.state, condition.Reason, condition.Message
			break
		}
	}
	switch s.State {
	case Challenged:
		if s.Challenge, s.Message = enroll.ChallengeOf(csr), ""; len(s.Challenge) == 0 {
			s.State, s.Message = Waiting, "its challenge cannot be read"
		}
	case Approved:
		// The approver adds a false Waiting to another's approval that it agrees with.
		consents := func(c certificatesv1.CertificateSigningRequestCondition) bool {
			return c.Type == enroll.ConditionWaiting
		}
		if s.reason != approver.ReasonApproved && !slices.ContainsFunc(csr.Status.Conditions, consents) {
			s.State = Unjudged
		} else if block, _ := pem.Decode(csr.Status.Certificate); block != nil {
			if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
				s.Certificate, s.notAfter = csr.Status.Certificate, certificate.NotAfter
			}
		}
	}
	return s
}
