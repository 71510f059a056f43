package controller

import (
	"context"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func cacheOptions(roles []Role) (cache.Options, error) {
	kinds := map[client.Object]cache.ByObject{&corev1.Node{}: {Transform: TrimNodes()}}
	for _, role := range roles {
		if role.Cache == nil {
			continue
		}
		for kind, options := range role.Cache() {
			for other := range kinds {
				if reflect.TypeOf(other) == reflect.TypeOf(kind) {
					return cache.Options{}, fmt.Errorf("role %s: the cache of %T is narrowed already", role.Name, kind)
				}
			}
			kinds[kind] = options
		}
	}
	options := cache.Options{ByObject: kinds, DefaultTransform: cache.TransformStripManagedFields()}
	ListInPages(&options)
	return options, nil
}

// stoppableCache lets a manager stop before its cache is filled, as it never is
// for an account without rights. The manager would otherwise wait for ever.
type stoppableCache struct {
	cache.Cache
	running context.Context
}

func newStoppableCache(running context.Context) cache.NewCacheFunc {
	return func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		inner, err := cache.New(config, options)
		return stoppableCache{inner, running}, err
	}
}

func (c stoppableCache) WaitForCacheSync(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.running, cancel)()
	return c.Cache.WaitForCacheSync(ctx) || c.running.Err() != nil
}

// Transform makes a cache's transform of a function that trims one kind in place.
// It may be given an object twice.
func Transform[T client.Object](trim func(T)) func(any) (any, error) {
	return func(object any) (any, error) {
		if typed, ok := object.(T); ok {
			trim(typed)
		}
		return object, nil
	}
}

// TrimNodes gives the transform that every role's cache of Nodes has.
func TrimNodes() func(any) (any, error) { return Transform(new(Strings).trimNode) }

// trimNode drops managedFields, and all of the status but its addresses, its
// kubelet's version, and the status and reason of its Ready condition.
func (s *Strings) trimNode(node *corev1.Node) {
	node.ManagedFields = nil
	node.Labels = ShareMap(s, node.Labels)
	node.Annotations = ShareMap(s, node.Annotations)
	status := corev1.NodeStatus{Addresses: node.Status.Addresses, NodeInfo: corev1.NodeSystemInfo{KubeletVersion: node.Status.NodeInfo.KubeletVersion}}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			status.Conditions = []corev1.NodeCondition{{Type: condition.Type, Status: condition.Status, Reason: condition.Reason}}
		}
	}
	node.Status = status
}
