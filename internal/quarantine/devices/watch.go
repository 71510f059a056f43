package devices

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	poolIndex = "pool"
	// syncPatience is how long a reconcile waits for the first lists.
	syncPatience = 2 * time.Second
)

var errReading = errors.New("the cluster's ResourceSlices and ResourceClaims are still being read")

// watcher follows one set of versions. The manager's cache cannot, since it
// neither starts without a kind nor lets go of a version.
type watcher struct {
	api                   served
	rules, slices, claims cache.SharedIndexInformer
	fault                 atomic.Pointer[error]
	stop                  context.CancelFunc
}

func startWatcher(ctx context.Context, s server, api served, wake func(node string), wakeAll func()) (*watcher, error) {
	w := &watcher{api: api}
	var faults [4]error
	w.rules, faults[0] = inform(w, s, api.rules, ruleSelector, readRule, func(r *rule) { wake(r.node) })
	w.slices, faults[1] = inform(w, s, api.slices, "", readSlice, func(*slice) { wakeAll() })
	// Claims change often, so only those in a tainted pool count.
	w.claims, faults[2] = inform(w, s, api.claims, "", readClaim, func(c *claim) {
		for _, d := range c.devices {
			rules, _ := w.rules.GetIndexer().ByIndex(poolIndex, d.pool.String())
			for _, r := range rules {
				wake(r.(*rule).node)
			}
		}
	})
	faults[3] = w.rules.AddIndexers(cache.Indexers{poolIndex: func(r any) ([]string, error) { return []string{r.(*rule).target.pool.String()}, nil }})
	if err := errors.Join(faults[:]...); err != nil {
		return nil, err
	}
	ctx, w.stop = context.WithCancel(ctx)
	for _, informer := range []cache.SharedIndexInformer{w.rules, w.slices, w.claims} {
		go informer.RunWithContext(ctx)
	}
	return w, nil
}

// inform caches what read makes of each object, and gives changed both sides of each change.
func inform[T any](w *watcher, s server, kind schema.GroupVersionResource, selector string, read func(*unstructured.Unstructured) (T, error), changed func(T)) (cache.SharedIndexInformer, error) {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// A stale list could lack the slice that shows a pool to be another node's.
			options.LabelSelector, options.ResourceVersion, options.ResourceVersionMatch = selector, "", ""
			return s.dynamic.Resource(kind).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return s.dynamic.Resource(kind).Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, 0, cache.Indexers{})
	notify := func(object any) {
		if gone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = gone.Obj
		}
		if typed, ok := object.(T); ok {
			changed(typed)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(before, after any) { notify(before); notify(after) },
	})
	return informer, errors.Join(err,
		informer.SetTransform(func(object any) (any, error) {
			if raw, ok := object.(*unstructured.Unstructured); ok {
				return read(raw)
			}
			return object, nil
		}),
		informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
			w.fault.Store(new(fmt.Errorf("watching %s: %w", kind.Resource, err)))
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}))
}

// fill never gives a part of the slices, in which another node's pool would look like the suspect's.
func (w *watcher) fill(ctx context.Context, s *situation) error {
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, syncPatience, true, func(context.Context) (bool, error) {
		return w.slices.HasSynced() && w.claims.HasSynced(), nil
	})
	if err == nil {
		s.slices, s.claims = items[*slice](w.slices), items[*claim](w.claims)
		return nil
	}
	if fault := w.fault.Load(); fault != nil {
		return *fault
	}
	return errReading
}

func items[T any](informer cache.SharedIndexInformer) []T {
	var all []T
	for _, item := range informer.GetStore().List() {
		all = append(all, item.(T))
	}
	return all
}
