package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/nodeconfig"
	"nodemoat/internal/prose"
)

// library checks each version of a NodeConfig once.
type library struct {
	cached    client.Reader
	namespace string
	stale     atomic.Bool
	changed   chan struct{}

	mu   sync.Mutex
	last *shelf
}

// shelf is all NodeConfigs at one time.
type shelf struct {
	// objects and checked are in the same order.
	objects   []v1alpha1.NodeConfig
	checked   []*nodeconfig.Config
	byVersion map[string]*nodeconfig.Config

	// merging keeps a crowd of machines from all making the same bundle.
	merging sync.Mutex
	bundles *lru.Cache
}

type encodedBundle struct {
	digest string
	json   []byte
	err    error
}

func newLibrary(cached client.Reader, namespace string) *library {
	l := &library{cached: cached, namespace: namespace, changed: make(chan struct{}, 1), last: &shelf{}}
	l.touch()
	return l
}

func (l *library) touch() {
	l.stale.Store(true)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *library) handler() toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { l.touch() }, UpdateFunc: func(_, _ any) { l.touch() }, DeleteFunc: func(any) { l.touch() },
	}
}

func (l *library) current(ctx context.Context) (*shelf, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stale.Swap(false) {
		next, err := l.read(ctx)
		if err != nil {
			l.touch()
			return nil, fmt.Errorf("reading NodeConfigs: %w", err)
		}
		l.last = next
	}
	return l.last, nil
}

func (l *library) read(ctx context.Context) (*shelf, error) {
	var list v1alpha1.NodeConfigList
	if err := l.cached.List(ctx, &list); err != nil {
		return nil, err
	}
	const keptBundles = 16
	next := &shelf{objects: list.Items, byVersion: map[string]*nodeconfig.Config{}, bundles: lru.New(keptBundles)}
	for i := range list.Items {
		object := &list.Items[i]
		version := fmt.Sprint(object.UID, "/", object.Generation)
		var secret *corev1.Secret
		if ref := object.Spec.SecretRef; ref != nil {
			found := &corev1.Secret{}
			if err := l.cached.Get(ctx, client.ObjectKey{Namespace: l.namespace, Name: ref.Name}, found); err == nil {
				secret, version = found, version+"/"+found.ResourceVersion
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
		checked := l.last.byVersion[version]
		if checked == nil {
			checked = nodeconfig.Check(object, secret)
		}
		next.checked, next.byVersion[version] = append(next.checked, checked), checked
	}
	return next, nil
}

func (s *shelf) bundle(identity *v1alpha1.NodeIdentity, cluster enroll.Cluster) (encodedBundle, error) {
	selected := nodeconfig.Select(s.checked, identity, v1alpha1.PostApproval)
	key := cluster.CA
	for _, config := range selected {
		key += "/" + config.Name
	}
	s.merging.Lock()
	defer s.merging.Unlock()
	kept, ok := s.bundles.Get(key)
	if !ok {
		kept = encodeBundle(selected, cluster)
		s.bundles.Add(key, kept)
	}
	return kept.(encodedBundle), kept.(encodedBundle).err
}

func encodeBundle(selected []*nodeconfig.Config, cluster enroll.Cluster) encodedBundle {
	bundle, err := nodeconfig.Bundle(selected)
	if err != nil {
		return encodedBundle{err: err}
	}
	bundle.Cluster = cluster
	data, err := json.Marshal(bundle)
	if len(data) > enroll.MaxBundleBytes {
		return encodedBundle{err: errors.New("its configs come to more than 16 MiB")}
	}
	return encodedBundle{bundle.Digest, data, err}
}

// publish keeps each NodeConfig's Valid condition until ctx ends. Replicas reach
// the same verdict, so whichever is first writes it and the others have nothing to do.
func (l *library) publish(ctx context.Context, live client.Client) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
		}
		// The pause also slows replicas of two versions that disagree.
		pause := 500 * time.Millisecond
		if err := l.publishOnce(ctx, live); err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Could not write a NodeConfig's status")
			l.touch()
			pause = 5 * time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (l *library) publishOnce(ctx context.Context, live client.Client) error {
	configs, err := l.current(ctx)
	if err != nil {
		return err
	}
	for i, checked := range configs.checked {
		before := &configs.objects[i]
		after := before.DeepCopy()
		if !meta.SetStatusCondition(&after.Status.Conditions, validity(checked, before.Generation)) {
			continue
		}
		// After a conflict the newer version is on its way to the cache, and brings another round.
		failed := live.Status().Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		if !apierrors.IsConflict(failed) {
			err = errors.Join(err, client.IgnoreNotFound(failed))
		}
	}
	return err
}

func validity(config *nodeconfig.Config, generation int64) metav1.Condition {
	condition := metav1.Condition{Type: v1alpha1.NodeConfigValid, Status: metav1.ConditionTrue, Reason: "Valid", ObservedGeneration: generation}
	if err := config.Err(); err != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "Invalid", prose.Clip(err.Error())
	} else if len(config.Warnings) > 0 {
		condition.Message = prose.Clip("Warning: " + config.Warnings.ToAggregate().Error())
	}
	return condition
}
