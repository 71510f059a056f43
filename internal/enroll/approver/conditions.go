package approver

import (
	"encoding/base64"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/prose"
)

type condition = certificatesv1.CertificateSigningRequestCondition

// conditionTied is on a waiting request that was tied to an enrolment when it was
// judged. A reset leaves no other trace by which to know the old machine's requests.
const conditionTied certificatesv1.RequestConditionType = v1alpha1.Group + "/EndsWithEnrollment"

// pendingLifetime is how long the controller manager keeps a pending CSR. It
// keeps one with any condition for ever, so by then ours must be gone.
const pendingLifetime = 24 * time.Hour

func ours(c condition) bool {
	return c.Type == enroll.ConditionWaiting || c.Type == enroll.ConditionChallenged || c.Type == conditionTied
}

func approved(c *csr) bool { return enroll.Condition(c, certificatesv1.CertificateApproved) != nil }

// decided reports whether anyone has approved or denied a CSR.
func decided(c *csr) bool {
	return approved(c) || enroll.Condition(c, certificatesv1.CertificateDenied) != nil
}

// settled reports whether a CSR is never to be judged again. That someone else
// has approved it does not settle it, since it may yet have to be recorded.
func settled(c *csr) bool {
	return slices.ContainsFunc(c.Status.Conditions, func(c condition) bool {
		switch c.Type {
		case certificatesv1.CertificateDenied, certificatesv1.CertificateFailed, enroll.ConditionChallenged:
			return true
		case certificatesv1.CertificateApproved:
			return c.Reason == ReasonApproved
		}
		return c.Type == enroll.ConditionWaiting && c.Status == corev1.ConditionFalse
	})
}

// waitingReason is empty for a CSR that does not wait.
func waitingReason(c *csr) string {
	if waiting := enroll.Condition(c, enroll.ConditionWaiting); waiting != nil && !settled(c) {
		return waiting.Reason
	}
	return ""
}

// settles reports whether a decision is the last about its request. The join server
// hands out no certificate that the record lacks, so a relayed request goes on
// waiting even if someone else has approved it.
func (d decision) settles(r *request) bool {
	return d.action != actWait || approved(r.csr) && r.kind != kindRelayed && d.reason != ReasonWriteFailed
}

// conditions gives a request's conditions once the decision is on it.
func (d decision) conditions(r *request, tied bool, now time.Time) []condition {
	next := condition{Type: enroll.ConditionWaiting, Status: corev1.ConditionTrue, Reason: d.reason, Message: prose.Clip(d.message)}
	switch {
	case d.action == actChallenge:
		next.Type, next.Message = enroll.ConditionChallenged, base64.StdEncoding.EncodeToString(d.challenge)
	case !d.settles(r), approved(r.csr) && r.kind == kindRelayed && d.action == actDeny:
	case approved(r.csr):
		next.Status = corev1.ConditionFalse
	case d.action == actApprove:
		next.Type = certificatesv1.CertificateApproved
	default:
		next.Type = certificatesv1.CertificateDenied
	}
	wanted := []condition{next}
	if next.Type == enroll.ConditionWaiting && next.Status == corev1.ConditionTrue && (tied || enroll.Condition(r.csr, conditionTied) != nil) {
		wanted = append(wanted, condition{Type: conditionTied, Status: corev1.ConditionTrue, Reason: enroll.ReasonAlreadyEnrolled})
	}
	result := withdrawn(r.csr)
	for _, c := range wanted {
		i := slices.IndexFunc(r.Status.Conditions, func(old condition) bool {
			return old.Type == c.Type && old.Status == c.Status && old.Reason == c.Reason && old.Message == c.Message
		})
		if c.LastUpdateTime = metav1.NewTime(now); i >= 0 {
			c = r.Status.Conditions[i]
		}
		result = append(result, c)
	}
	return result
}

// withdrawn gives a CSR's conditions without ours.
func withdrawn(c *csr) []condition { return slices.DeleteFunc(slices.Clone(c.Status.Conditions), ours) }

// sameConditions does not mind their order.
func sameConditions(a, b []condition) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(c condition) bool { return !slices.Contains(b, c) })
}
