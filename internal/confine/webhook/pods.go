package webhook

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	expiring "k8s.io/apimachinery/pkg/util/cache"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"nodemoat/internal/confine"
	"nodemoat/internal/confine/shadow/slim"
)

const (
	// askTimeout ends before the API server gives up, so that the caller learns why.
	askTimeout = 4 * time.Second
	// asksPerNode bounds the load of one node, whose denied requests the API server does not throttle.
	asksPerNode = 4
	// A deleted pod's node is remembered for those who wait for it to go.
	departedFor = 10 * time.Minute
	maxDeparted = 20_000
)

// pods finds the node of a pod, or of a pod that uses an object.
type pods struct {
	api  coreclient.CoreV1Interface
	asks prometheus.Counter
	// cached is nil unless reads are judged.
	cached   *slim.Cache[placed]
	departed *expiring.LRUExpireCache
	turns    turns
}

func (p *pods) watch(ctx context.Context) (err error) {
	p.departed = expiring.NewLRUExpireCache(maxDeparted)
	p.cached, err = slim.Start(ctx, slim.Spec[*corev1.Pod, placed]{
		Example: &corev1.Pod{},
		Source:  cache.NewListWatchFromClient(p.api.RESTClient(), "pods", "", fields.OneTermNotEqualSelector(confine.NodeNameField, "")),
		Reduce: func(pod *corev1.Pod) placed {
			// Here it is noted before the cache drops the pod. A handler would hear of it after.
			if pod.DeletionTimestamp != nil {
				p.departed.Add(cache.MetaObjectToName(pod), pod.Spec.NodeName, departedFor)
			}
			return placedOf(pod)
		},
		NodeOf: func(pod *slim.Item[placed]) string { return pod.Value.node.Value() },
	}, nil, nil)
	return err
}

// nodeOfUID may believe the cache, since a pod never moves.
func (p *pods) nodeOfUID(namespace, name string, uid types.UID) string {
	if p.cached == nil {
		return ""
	}
	if pod := p.cached.Get(namespace, name); pod != nil && pod.UID == uid {
		return pod.Value.node.Value()
	}
	return ""
}

// lastNode is where a pod that is gone was seen last.
func (p *pods) lastNode(namespace, name string) string {
	if pod := p.cached.Get(namespace, name); pod != nil {
		return pod.Value.node.Value()
	}
	remembered, _ := p.departed.Get(cache.NewObjectName(namespace, name))
	node, _ := remembered.(string)
	return node
}

// cachedUser gives the caller's node if a pod there uses the object. It may be
// believed: a node that has just lost the pod has had the object already.
func (p *pods) cachedUser(q question) string {
	if node := q.callerNode(); slices.ContainsFunc(p.cached.OnNode(node), func(pod *slim.Item[placed]) bool {
		return pod.Namespace == q.Namespace && pod.Value.uses(q.Resource.Resource, q.Name)
	}) {
		return node
	}
	return ""
}

// askNode never believes the cache: the name may have passed to a pod elsewhere.
func (p *pods) askNode(ctx context.Context, q question) (string, error) {
	return p.ask(ctx, q, func(ctx context.Context) (string, error) {
		pod, err := p.api.Pods(q.Namespace).Get(ctx, q.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", errGone
		}
		if err != nil {
			return "", fmt.Errorf("reading the pod: %w", err)
		}
		return pod.Spec.NodeName, nil
	})
}

// askUser is cachedUser for a pod that the cache has yet to hear of.
func (p *pods) askUser(ctx context.Context, q question) (string, error) {
	return p.ask(ctx, q, func(ctx context.Context) (string, error) {
		onNode := fields.OneTermEqualSelector(confine.NodeNameField, q.callerNode())
		list, err := p.api.Pods(q.Namespace).List(ctx, metav1.ListOptions{FieldSelector: onNode.String()})
		if err != nil {
			return "", fmt.Errorf("listing the node's pods: %w", err)
		}
		for i := range list.Items {
			if pod := placedOf(&list.Items[i]); pod.uses(q.Resource.Resource, q.Name) {
				return pod.node.Value(), nil
			}
		}
		return "", nil
	})
}

func (p *pods) ask(ctx context.Context, q question, read func(context.Context) (string, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	done, err := p.turns.take(ctx, q.callerNode())
	if err != nil {
		return "", fmt.Errorf("waiting behind this node's other requests: %w", err)
	}
	defer done()
	p.asks.Inc()
	return read(ctx)
}

// turns lets a few of each node's requests run at once. The zero value is ready.
type turns struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	running chan struct{}
	members int
}

func (t *turns) take(ctx context.Context, node string) (done func(), err error) {
	t.mu.Lock()
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	if t.queues[node] == nil {
		t.queues[node] = &queue{running: make(chan struct{}, asksPerNode)}
	}
	q := t.queues[node]
	q.members++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if q.members--; q.members == 0 {
			delete(t.queues, node)
		}
	}
	select {
	case q.running <- struct{}{}:
		return func() { <-q.running; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
