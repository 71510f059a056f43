package approver

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
)

// subjects holds each proven machine to one identity. A lock on one object cannot
// do that, and the cache may lack this leader's last writes, or the last leader's.
type subjects struct {
	cached, live client.Reader
	locks        keymutex.KeyMutex

	mu sync.Mutex
	// claims names the identity that last took each subject. It is nil until it has been read from the API server.
	claims map[string]string
}

// subjectOf is empty where no attestor proved one.
func subjectOf(enrollment *v1alpha1.Enrollment) string {
	if enrollment == nil || enrollment.Subject == "" {
		return ""
	}
	return enrollment.Method + " " + enrollment.Subject
}

// claim calls record, unless another identity has the subject; it then names that one.
func (s *subjects) claim(ctx context.Context, subject, name string, record func() error) (holder string, err error) {
	if subject == "" {
		return "", record()
	}
	s.locks.LockKey(subject)
	defer func() { _ = s.locks.UnlockKey(subject) }()
	candidates, err := identitiesBy(ctx, s.cached, subjectIndex, subject)
	if err != nil {
		return "", err
	}
	last, err := s.lastClaim(ctx, subject)
	if err != nil {
		return "", err
	}
	for _, candidate := range append(candidates, last) {
		if candidate == "" || candidate == name {
			continue
		}
		var other v1alpha1.NodeIdentity
		if err := s.live.Get(ctx, client.ObjectKey{Name: candidate}, &other); client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("reading identity %q: %w", candidate, err)
		}
		if subjectOf(other.Status.Enrollment) == subject {
			return candidate, nil
		}
	}
	// Before the write, which may succeed though it gives an error.
	s.mu.Lock()
	s.claims[subject] = name
	s.mu.Unlock()
	return "", record()
}

func (s *subjects) lastClaim(ctx context.Context, subject string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims != nil {
		return s.claims[subject], nil
	}
	claims := map[string]string{}
	for next := ""; ; {
		var page v1alpha1.NodeIdentityList
		if err := s.live.List(ctx, &page, client.Limit(200), client.Continue(next)); err != nil {
			return "", fmt.Errorf("listing identities: %w", err)
		}
		for i := range page.Items {
			if taken := subjectOf(page.Items[i].Status.Enrollment); taken != "" {
				claims[taken] = page.Items[i].Name
			}
		}
		if next = page.Continue; next == "" {
			s.claims = claims
			return claims[subject], nil
		}
	}
}

// forget is for an identity that has been deleted.
func (s *subjects) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.claims, func(_, holder string) bool { return holder == name })
}
