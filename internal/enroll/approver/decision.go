package approver

import (
	"fmt"

	"nodemoat/api/v1alpha1"
)

// The reasons for which a request waits, beside those of enroll.Vacancy.
const (
	ReasonUnknownRequester      = "UnknownRequester"
	ReasonLifetimeTooLong       = "LifetimeTooLong"
	ReasonTokenNotEnough        = "BootstrapTokenNotEnough"
	ReasonAttestorNotConfigured = "AttestorNotConfigured"
	ReasonAttestorUnavailable   = "AttestorUnavailable"
	ReasonEvidenceRefused       = "EvidenceRefused"
	ReasonSubjectInUse          = "SubjectInUse"
	ReasonUnknownCredential     = "UnknownCredential"
	ReasonNodeNotFound          = "NodeNotFound"
	ReasonUnlistedAddress       = "UnlistedAddress"
	ReasonAddressOfAnother      = "AddressOfAnotherNode"
	ReasonWriteFailed           = "WriteFailed"
)

// The reasons for which a request is denied.
const (
	ReasonMalformed = "Malformed"
	ReasonOtherNode = "OtherNode"
	ReasonOutdated  = "Outdated"
)

// ReasonApproved is on the approver's own approvals.
const ReasonApproved = "NodemoatApproved"

// action is what becomes of a request. The zero value leaves it pending.
type action int

const (
	actWait action = iota
	actDeny
	actChallenge
	actApprove
	// actVerify asks for the attestor's verdict, and then for a new decision.
	actVerify
)

func (a action) String() string {
	return [...]string{"waiting", "denied", "challenged", "approved", "verifying"}[a]
}

type decision struct {
	action          action
	reason, message string
	// challenge goes with actChallenge.
	challenge []byte
	// enrollment is the identity's record once a first request is approved.
	enrollment *v1alpha1.Enrollment
	// taint says that the Node needs the startup taint before then.
	taint bool
}

func wait(reason, format string, args ...any) decision {
	return decision{action: actWait, reason: reason, message: fmt.Sprintf(format, args...)}
}

func deny(reason, format string, args ...any) decision {
	return decision{action: actDeny, reason: reason, message: fmt.Sprintf(format, args...)}
}

func approve(format string, args ...any) decision {
	return decision{action: actApprove, reason: ReasonApproved, message: fmt.Sprintf(format, args...)}
}
