// Package slim watches objects and keeps only what its caller makes of each, so
// that memory does not grow with what others put in them.
package slim

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Item stands for an object. Its metadata has only the names and versions. It is read-only.
type Item[V any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	Value V
}

// DeepCopyObject shares what is read-only.
func (i *Item[V]) DeepCopyObject() runtime.Object {
	copied := *i
	return &copied
}

// Spec says what to watch and what to keep.
type Spec[O client.Object, V any] struct {
	// Example is an empty object of the kind.
	Example O
	Source  *cache.ListWatch
	Reduce  func(O) V
	// NodeOf, if set, gives the node that an item is about, or "" for none.
	NodeOf func(*Item[V]) string
	// Tried, if set, is told how each request to the server went.
	Tried func(error)
}

// Cache holds the items of one watch.
type Cache[V any] struct{ informer cache.SharedIndexInformer }

const (
	nodeIndex = "node"
	pageSize  = 250
)

// Start watches until the context ends. It calls changed with nil for the item
// before a creation and after a deletion, and synced once, after the first list.
// Both may be nil for a cache that is only read.
func Start[O client.Object, V any](ctx context.Context, spec Spec[O, V], changed func(before, after *Item[V], listed bool), synced func(*Cache[V])) (*Cache[V], error) {
	indexers := cache.Indexers{}
	if spec.NodeOf != nil {
		indexers[nodeIndex] = func(object any) ([]string, error) { return []string{spec.NodeOf(itemOf[V](object))}, nil }
	}
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{ListWithContextFunc: spec.list, WatchFuncWithContext: spec.watch}, spec.Example, 0, indexers)
	err := informer.SetTransform(func(object any) (any, error) {
		if whole, isWhole := object.(O); isWhole {
			return spec.item(whole), nil
		}
		return object, nil
	})
	if err != nil {
		return nil, err
	}
	c := &Cache[V]{informer}
	if changed == nil {
		go informer.RunWithContext(ctx)
		return c, nil
	}
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, listed bool) { changed(nil, itemOf[V](object), listed) },
		UpdateFunc: func(before, after any) { changed(itemOf[V](before), itemOf[V](after), false) },
		DeleteFunc: func(object any) { changed(itemOf[V](object), nil, false) },
	})
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			synced(c)
		}
	}()
	return c, nil
}

// OnNode lists the items about a node.
func (c *Cache[V]) OnNode(node string) []*Item[V] {
	// The only error is for an unknown index.
	objects, _ := c.informer.GetIndexer().ByIndex(nodeIndex, node)
	return itemsOf[V](objects)
}

// All lists every item, in no order.
func (c *Cache[V]) All() []*Item[V] { return itemsOf[V](c.informer.GetStore().List()) }

// Get gives nil if there is no such item.
func (c *Cache[V]) Get(namespace, name string) *Item[V] {
	object, _, _ := c.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	return itemOf[V](object)
}

// Synced reports whether the first list is in the cache.
func (c *Cache[V]) Synced() bool { return c.informer.HasSynced() }

func itemsOf[V any](objects []any) []*Item[V] {
	items := make([]*Item[V], len(objects))
	for i, object := range objects {
		items[i] = itemOf[V](object)
	}
	return items
}

// Nodes lists the nodes that items are about.
func (c *Cache[V]) Nodes() []string { return c.informer.GetIndexer().ListIndexFuncValues(nodeIndex) }

func itemOf[V any](object any) *Item[V] {
	if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
		object = tombstone.Obj
	}
	item, _ := object.(*Item[V])
	return item
}

func (s Spec[O, V]) item(o O) *Item[V] {
	return &Item[V]{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(),
			Generation: o.GetGeneration(), CreationTimestamp: o.GetCreationTimestamp(), DeletionTimestamp: o.GetDeletionTimestamp(),
		},
		Value: s.Reduce(o),
	}
}

// list serves a server that cannot stream. It reduces each page before it asks
// for the next, where an informer would hold every whole object at once.
func (s Spec[O, V]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metainternalversion.List{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := s.Source.ListWithContext(ctx, options)
		if s.report(err) != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(object runtime.Object) error {
			all.Items = append(all.Items, s.item(object.(O)))
			return nil
		})
		if err != nil {
			return nil, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		if options.Continue = position.GetContinue(); options.Continue == "" {
			all.ResourceVersion = position.GetResourceVersion()
			return all, nil
		}
	}
}

func (s Spec[O, V]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := s.Source.WatchWithContext(ctx, options)
	return w, s.report(err)
}

func (s Spec[O, V]) report(err error) error {
	if s.Tried != nil {
		s.Tried(err)
	}
	return err
}
