// Package relay carries machines' requests to the approver as CSRs. Each identity
// has a few CSRs with fixed names, so replicas need only the API server to agree.
package relay

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/internal/enroll"
)

// Board knows the relayed CSRs from a watch. It is safe for concurrent use.
type Board struct {
	client client.Writer
	now    func() time.Time

	mu    sync.Mutex
	desks map[string]*desk
}

// desk is one identity's part of the board.
type desk struct {
	// slots, and what they point to, belong to the board's lock. Whoever follows a
	// CSR keeps its pointer, and so sees its verdict even if it is replaced at once.
	slots [Slots]*Slot
	// changed is closed and replaced at each change.
	changed chan struct{}
	users   int
	// turn is held by the one request that may write. Others get it in the order of their coming.
	turn chan struct{}
	pace *rate.Limiter
}

// NewBoard is empty until its Handler is added to an informer with CacheOptions.
func NewBoard(c client.Writer, now func() time.Time) *Board {
	return &Board{client: c, now: now, desks: map[string]*desk{}}
}

// CacheOptions narrows a cache of CSRs to the relayed ones.
func CacheOptions() cache.ByObject {
	return cache.ByObject{
		Label: labels.SelectorFromSet(labels.Set{enroll.RelayedLabel: "true"}),
		Field: fields.OneTermEqualSelector("spec.signerName", certificatesv1.KubeAPIServerClientKubeletSignerName),
	}
}

// Handler keeps the board current.
func (b *Board) Handler() toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { b.note(object, false) },
		UpdateFunc: func(_, object any) { b.note(object, false) },
		DeleteFunc: func(object any) { b.note(object, true) },
	}
}

func (b *Board) note(object any, gone bool) {
	if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	csr, ok := object.(*certificatesv1.CertificateSigningRequest)
	if !ok {
		return
	}
	node, i, ok := parseName(csr.Name)
	if !ok {
		return
	}
	next := slotOf(csr)
	next.Since, next.gone = b.now(), gone

	d, leave := b.desk(node)
	defer leave()
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := d.slots[i]; last != nil && last.uid == next.uid {
		if last.State == next.State {
			next.Since = last.Since
		}
		*last = next
	} else {
		if last != nil {
			last.gone = true
		}
		d.slots[i] = &next
	}
	if gone {
		d.slots[i] = nil
	}
	close(d.changed)
	d.changed = make(chan struct{})
}

// desk lasts for as long as it is in use or has a CSR.
func (b *Board) desk(node string) (d *desk, leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if d = b.desks[node]; d == nil {
		d = &desk{changed: make(chan struct{}), turn: make(chan struct{}, 1), pace: rate.NewLimiter(5, 10)}
		b.desks[node] = d
	}
	d.users++
	return d, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if d.users--; d.users == 0 && d.slots == [Slots]*Slot{} {
			delete(b.desks, node)
		}
	}
}

// await calls done under the lock, at once and after each change, until it is true.
func (b *Board) await(ctx context.Context, d *desk, done func() bool) error {
	for {
		b.mu.Lock()
		finished, changed := done(), d.changed
		b.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}
