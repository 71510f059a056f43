package server

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/server/gate"
	"nodemoat/internal/prose"
)

// repeatPause is the least time between two writes of one Event.
const repeatPause = time.Minute

// events writes Events on identities. client-go's recorder would fold all of one
// reason into the first, and so go on showing a message that is no longer true.
type events struct {
	client client.Writer
	log    *quietLog
	// allowed has a bucket for each identity and reason, so that one kind of refusal cannot hide another.
	allowed *gate.Buckets
	queue   chan *eventsv1.Event
	host    string

	mu   sync.Mutex
	seen *lru.Cache
}

type sighting struct {
	written time.Time
	count   int32
}

func newEvents(c client.Writer, log *quietLog) *events {
	// The name is only a help in telling replicas apart.
	host, _ := os.Hostname()
	return &events{
		client: c, log: log, host: "serve-" + host[:min(len(host), 100)],
		allowed: gate.NewBuckets(30*time.Second, 8), queue: make(chan *eventsv1.Event, 2048), seen: lru.New(1 << 14),
	}
}

// record never blocks. An Event's name comes from its content, so replicas share one.
func (e *events) record(identity *v1alpha1.NodeIdentity, now time.Time, kind, reason, note string) {
	note = prose.Clip(note)
	name := strings.TrimRight(identity.Name[:min(len(identity.Name), 200)], ".-") + "." + string(enroll.Digest([]byte(string(identity.UID) + reason + note))[:16])
	e.mu.Lock()
	defer e.mu.Unlock()
	last := &sighting{}
	if known, ok := e.seen.Get(name); ok {
		last = known.(*sighting)
	}
	last.count++
	if now.Sub(last.written) < repeatPause || !e.allowed.Allow(string(identity.UID)+reason, now) {
		return
	}
	event := &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Regarding:  corev1.ObjectReference{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.NodeIdentityKind, Name: identity.Name, UID: identity.UID},
		EventTime:  metav1.NewMicroTime(now), Type: kind, Reason: reason, Note: note,
		Action: "Serve", ReportingController: v1alpha1.Group + "/serve", ReportingInstance: e.host,
	}
	if last.count > 1 {
		event.Series = &eventsv1.EventSeries{Count: last.count, LastObservedTime: event.EventTime}
	}
	select {
	case e.queue <- event:
		last.written = now
		e.seen.Add(name, last)
	default:
	}
}

func (e *events) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-e.queue:
			if err := e.write(ctx, event); err != nil && ctx.Err() == nil {
				e.log.info("event", event.EventTime.Time, "Could not write an Event", "node", event.Regarding.Name, "message", err.Error())
			}
		}
	}
}

func (e *events) write(ctx context.Context, event *eventsv1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	series := eventsv1.EventSeries{Count: 2, LastObservedTime: event.EventTime}
	if event.Series != nil {
		series = *event.Series
	}
	if err := e.client.Create(ctx, event); !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch, err := json.Marshal(map[string]eventsv1.EventSeries{"series": series})
	if err != nil {
		return err
	}
	return e.client.Patch(ctx, event, client.RawPatch(types.MergePatchType, patch))
}
