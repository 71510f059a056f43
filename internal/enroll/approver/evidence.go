package approver

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/attest"
)

const (
	verifyTimeout = 30 * time.Second
	// proofLifetime is how long a proof may wait for its writes before the attestor is asked again.
	proofLifetime = time.Minute
)

// inquiries ask the attestors outside the workers, so that a slow one holds up
// no other request. They keep each answer while its CSR is open.
type inquiries struct {
	// wake brings a node's next turn.
	wake    func(node string)
	seconds *prometheus.HistogramVec

	mu     sync.Mutex
	byNode map[string]map[types.UID]*inquiry
}

type inquiry struct {
	identity   types.UID
	generation int64
	done       bool
	verdict    attest.Verdict
	err        error
	// expires is zero for an answer that stands as long as the identity's spec does.
	expires time.Time
}

func (i inquiry) isAbout(identity *v1alpha1.NodeIdentity) bool {
	return i.identity == identity.UID && i.generation == identity.Generation
}

// ask gives the inquiry into a request as it stands, and starts one if need be.
func (q *inquiries) ask(ctx context.Context, verifier attest.Verifier, r *request, f facts) inquiry {
	q.mu.Lock()
	defer q.mu.Unlock()
	node := f.Identity.Name
	if i := q.byNode[node][r.UID]; i != nil && i.isAbout(f.Identity) && (i.expires.IsZero() || f.now.Before(i.expires)) {
		return *i
	}
	if q.byNode[node] == nil {
		q.byNode[node] = map[types.UID]*inquiry{}
	}
	i := &inquiry{identity: f.Identity.UID, generation: f.Identity.Generation}
	q.byNode[node][r.UID] = i
	claim := attest.Claim{Identity: f.Identity.DeepCopy(), Key: r.key, Address: r.relay.Address, Evidence: r.relay.Evidence, Now: f.now}
	pause := retryPause(r.csr, f.now)
	go func() {
		started := time.Now()
		verdict, err := verify(ctx, verifier, claim)
		took := time.Since(started)
		q.seconds.WithLabelValues(verifier.Name()).Observe(took.Seconds())
		q.mu.Lock()
		i.done, i.verdict, i.err = true, verdict, err
		if err != nil {
			i.expires = claim.Now.Add(took + pause)
		} else if verdict.Subject != "" {
			i.expires = claim.Now.Add(took + proofLifetime)
		}
		q.mu.Unlock()
		q.wake(node)
	}()
	return *i
}

func verify(ctx context.Context, verifier attest.Verifier, claim attest.Claim) (verdict attest.Verdict, err error) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	// Evidence is a stranger's, and one request must not end the process.
	defer func() {
		if fault := recover(); fault != nil {
			verdict, err = attest.Verdict{Refusal: fmt.Sprintf("the evidence could not be read: %v", fault)}, nil
		}
	}()
	return verifier.Verify(ctx, claim)
}

// keep forgets a node's inquiries but for those into these CSRs.
func (q *inquiries) keep(node string, open []*csr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	kept := map[types.UID]bool{}
	for _, c := range open {
		kept[c.UID] = true
	}
	maps.DeleteFunc(q.byNode[node], func(uid types.UID, _ *inquiry) bool { return !kept[uid] })
	if len(q.byNode[node]) == 0 {
		delete(q.byNode, node)
	}
}

// retryPause grows with a request's age, and so needs no count of the tries.
func retryPause(c *csr, now time.Time) time.Duration {
	return min(max(now.Sub(c.CreationTimestamp.Time)/2, time.Second), time.Minute)
}
