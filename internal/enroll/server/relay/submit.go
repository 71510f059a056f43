package relay

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
)

// ErrFull is the error for a request that got no slot in time.
var ErrFull = errors.New("the identity's slots are taken")

// submission is one request on its way through a desk.
type submission struct {
	*Board
	desk  *desk
	node  string
	claim claim
	spec  certificatesv1.CertificateSigningRequestSpec
}

// Submit relays a request, unless it has been relayed already, and waits for the
// verdict. If ctx ends first, it gives the CSR as it is.
func (b *Board) Submit(ctx context.Context, identity *v1alpha1.NodeIdentity, request *x509.CertificateRequest, relay enroll.Relay) (Slot, error) {
	s := &submission{Board: b, node: identity.Name}
	if err := s.prepare(identity, request, relay); err != nil {
		return Slot{}, err
	}
	var leave func()
	s.desk, leave = b.desk(s.node)
	defer leave()
	for {
		followed, err := s.place(ctx)
		if err != nil {
			return Slot{}, err
		}
		var slot Slot
		late := b.await(ctx, s.desk, func() bool {
			slot = *followed
			return slot.decided() || slot.gone
		})
		// A challenge to earlier evidence is of no use to the caller.
		if late != nil || slot.decided() && (slot.State != Challenged || slot.relay == s.claim.relay) {
			return slot, nil
		}
	}
}

func (s *submission) prepare(identity *v1alpha1.NodeIdentity, request *x509.CertificateRequest, relay enroll.Relay) (err error) {
	s.spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
	s.spec.Usages = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
	if request.PublicKeyAlgorithm == x509.RSA {
		s.spec.Usages = append(s.spec.Usages, certificatesv1.UsageKeyEncipherment)
	}
	if s.spec.Request, err = relay.Encode(request.Raw); err != nil {
		return err
	}
	// The request itself is left out, since each signing of it differs.
	_, added := pem.Decode(s.spec.Request)
	s.claim.relay = enroll.Digest(added)
	if enrollment := identity.Status.Enrollment; enrollment != nil {
		s.claim.enrolled = enrollment.KeySHA256
	}
	s.claim.key, err = enroll.KeyDigest(request.PublicKey)
	return err
}

// place gives the CSR to follow.
func (s *submission) place(ctx context.Context) (*Slot, error) {
	s.mu.Lock()
	step, i := plan(s.desk.slots, s.claim, s.now())
	slot := s.desk.slots[i]
	s.mu.Unlock()
	if step == follow {
		return slot, nil
	}
	select {
	case s.desk.turn <- struct{}{}:
		defer func() { <-s.desk.turn }()
	case <-ctx.Done():
		return nil, ErrFull
	}
	if s.desk.pace.Wait(ctx) != nil {
		return nil, ErrFull
	}
	for {
		var old Slot
		late := s.await(ctx, s.desk, func() bool {
			step, i = plan(s.desk.slots, s.claim, s.now())
			if slot = s.desk.slots[i]; slot != nil {
				old = *slot
			}
			return step != queue
		})
		if late != nil {
			return nil, ErrFull
		}
		if step == follow {
			return slot, nil
		}
		if slot == nil {
			old = Slot{}
		}
		if slot, err := s.fill(ctx, i, old); slot != nil || err != nil {
			return slot, err
		}
	}
}

// fill gives nil if the plan must be made again.
func (s *submission) fill(ctx context.Context, i int, old Slot) (*Slot, error) {
	csr := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: Name(s.node, i), Labels: map[string]string{enroll.RelayedLabel: "true"}},
		Spec:       s.spec,
	}
	if old.uid != "" {
		// The version spares a CSR that has been approved since the plan was made.
		switch err := s.client.Delete(ctx, csr, client.Preconditions{UID: &old.uid, ResourceVersion: &old.version}); {
		case apierrors.IsConflict(err):
			return nil, s.await(ctx, s.desk, func() bool { return s.desk.slots[i] == nil || s.desk.slots[i].version != old.version })
		case apierrors.IsForbidden(err):
			return nil, s.bar(i, err)
		case client.IgnoreNotFound(err) != nil:
			return nil, fmt.Errorf("deleting certificate request %q: %w", csr.Name, err)
		}
	}
	switch err := s.client.Create(ctx, csr); {
	case apierrors.IsAlreadyExists(err):
		return nil, s.bar(i, err)
	case err != nil:
		return nil, fmt.Errorf("creating certificate request %q: %w", csr.Name, err)
	}
	// The next in turn must plan with this CSR in view.
	var slot *Slot
	err := s.await(ctx, s.desk, func() bool {
		slot = s.desk.slots[i]
		return slot != nil && slot.uid == csr.UID
	})
	if err != nil {
		return nil, fmt.Errorf("watching certificate request %q: %w", csr.Name, err)
	}
	return slot, nil
}

// bar passes over a slot that another replica, or someone else, has filled.
func (s *submission) bar(i int, cause error) error {
	s.claim.barred[i] = true
	for _, barred := range s.claim.barred {
		if !barred {
			return nil
		}
	}
	return fmt.Errorf("%w: %w", ErrFull, cause)
}
