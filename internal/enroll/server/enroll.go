package server

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/server/relay"
	"nodemoat/internal/prose"
)

const (
	// verdictWait is how long one request waits for the approver and the signer.
	verdictWait = 5 * time.Second
	// overdue is when a missing verdict is worth an Event.
	overdue = 30 * time.Second
)

func (s *server) welcome(c *call, identity *v1alpha1.NodeIdentity) *refusal {
	return reply(c, enroll.Welcome{Node: identity.Name, Attestor: identity.Spec.Attestation.Attestor(), Enrolled: enrolledWith(identity, c.key)})
}

func enrolledWith(identity *v1alpha1.NodeIdentity, key v1alpha1.SHA256) bool {
	return identity.Status.Enrollment != nil && identity.Status.Enrollment.KeySHA256 == key
}

func (s *server) trouble(c *call, identity *v1alpha1.NodeIdentity) *refusal {
	trouble, refused := decode[enroll.Trouble](c)
	if refused != nil {
		return refused
	}
	address := c.origin.Address.String()
	s.quiet.info(identity.Name, s.now(), "Trouble", "address", address, "node", identity.Name, "message", prose.Clip(trouble.Message))
	s.events.record(identity, s.now(), corev1.EventTypeWarning, "Trouble", "The caller at "+address+" says: "+trouble.Message)
	c.response.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *server) enroll(c *call, identity *v1alpha1.NodeIdentity) *refusal {
	body, refused := decode[enroll.Request](c)
	if refused != nil {
		return refused
	}
	request, refused := ownRequest(body.CSR, identity.Name, c.key)
	if refused != nil {
		return refused
	}
	ctx, cancel := context.WithTimeout(c.Context(), verdictWait)
	defer cancel()
	slot, err := s.board.Submit(ctx, identity, request, enroll.Relay{Address: c.origin.Address.String(), Evidence: body.Evidence})
	switch {
	case err != nil && c.Context().Err() != nil:
		return logged(identity, "Pending", "the caller has gone")
	case errors.Is(err, relay.ErrFull):
		return refuse("SlotsTaken", "%v; check that the approver is running, and who made the requests %s to %s",
			err, relay.Name(identity.Name, 0), relay.Name(identity.Name, relay.Slots-1))
	case errors.Is(err, context.DeadlineExceeded):
		return logged(identity, "Pending", err.Error())
	case err != nil:
		return failure(err)
	case slot.State == relay.Challenged:
		return reply(c, enroll.Reply{Challenge: slot.Challenge})
	case len(slot.Certificate) > 0:
		return s.deliver(c, identity, slot)
	}
	return stalled(identity, slot, s.now())
}

// ownRequest reads a certificate request that is the caller's own, and not one that it has copied.
func ownRequest(text, node string, key v1alpha1.SHA256) (*x509.CertificateRequest, *refusal) {
	block, rest := pem.Decode([]byte(text))
	if block == nil || block.Type != "CERTIFICATE REQUEST" || len(bytes.TrimSpace(rest)) > 0 {
		return nil, badRequest("its csr is not one certificate request in PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, badRequest("its certificate request cannot be read")
	}
	if asked, err := enroll.KeyDigest(request.PublicKey); err != nil || asked != key {
		return nil, refuse("KeyNotHeld", "it did not show in TLS that it holds the key of its request; either the request is a copy, or a proxy ends TLS before the join server")
	}
	if request.CheckSignature() != nil {
		return nil, badRequest("its certificate request is not signed by its key")
	}
	if request.Subject.CommonName != admit.KubeletPrefix+node || !slices.Equal(request.Subject.Organization, []string{user.NodesGroup}) {
		return nil, refuse("WrongSubject", "it asked for %.100q, and may ask only for CN=%s%s,O=%s; check that this identity's address or token is not another machine's",
			request.Subject, admit.KubeletPrefix, node, user.NodesGroup)
	}
	return request, nil
}

// deliver trusts the approver's record and not the approval, which others can give too.
func (s *server) deliver(c *call, identity *v1alpha1.NodeIdentity, slot relay.Slot) *refusal {
	ctx, cancel := c.withTimeout()
	defer cancel()
	// The approver records before it approves, but the cache may hear of the two in either order.
	for _, reader := range []client.Reader{s.cached, s.live} {
		current := &v1alpha1.NodeIdentity{}
		if err := reader.Get(ctx, client.ObjectKeyFromObject(identity), current); err != nil {
			return failure(fmt.Errorf("reading the identity: %w", err))
		}
		if enrolledWith(current, c.key) {
			s.log.Info("Served", "address", c.origin.Address.String(), "route", c.route, "node", identity.Name, "request", slot.Name)
			return reply(c, enroll.Reply{Certificate: string(slot.Certificate), Cluster: s.cluster()})
		}
	}
	return refuse("NotEnrolled", "request %s was approved, but the approver has not recorded its key, so the certificate is withheld; "+
		"if the enrolment was cleared, the machine asks anew by itself, and otherwise find who approved the request", slot.Name)
}

// stalled explains a CSR that has neither a challenge nor a certificate.
func stalled(identity *v1alpha1.NodeIdentity, slot relay.Slot, now time.Time) *refusal {
	switch {
	case slot.State == relay.Waiting:
		return logged(identity, "RequestWaiting", slot.Message)
	case slot.State == relay.Denied:
		return logged(identity, "RequestDenied", slot.Message)
	case now.Sub(slot.Since) < overdue:
		return logged(identity, "Pending", "request "+slot.Name+" is under way")
	case slot.State == relay.Approved:
		return refuse("NotSigned", "request %s is approved and no one has signed it; check that kube-controller-manager runs with --cluster-signing-cert-file", slot.Name)
	}
	return refuse("NotJudged", "no approver has looked at request %s; check that the approver role is running", slot.Name)
}

// logged makes no Event: either nothing is wrong, or the approver has made one.
func logged(identity *v1alpha1.NodeIdentity, reason, message string) *refusal {
	return &refusal{reason: reason, message: message, node: identity.Name}
}
