package devices

import (
	"context"
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// served holds each kind in the version that the server prefers. They differ:
// Kubernetes 1.34 has slices in v1 and rules in v1alpha3.
type served struct {
	rules, slices, claims schema.GroupVersionResource
}

func (s served) on() bool { return !s.rules.Empty() && !s.slices.Empty() && !s.claims.Empty() }

// server reads and writes with no cache.
type server struct {
	typed   kubernetes.Interface
	dynamic dynamic.Interface
}

func connect(original *rest.Config) (server, error) {
	config := rest.CopyConfig(original)
	config.QPS, config.RateLimiter = -1, nil
	// The only warnings would be that the version which the server prefers is deprecated.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	typed, err := kubernetes.NewForConfig(config)
	if err != nil {
		return server{}, err
	}
	untyped, err := dynamic.NewForConfig(config)
	return server{typed, untyped}, err
}

func (s server) discover(ctx context.Context) (served, error) {
	get := func(path string, into runtime.Object) error {
		err := s.typed.Discovery().RESTClient().Get().AbsPath("/apis", path).Do(ctx).Into(into)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("discovering %s: %w", path, err)
		}
		return nil
	}
	var group metav1.APIGroup
	if err := get(resourcev1.GroupName, &group); err != nil {
		return served{}, err
	}
	var found served
	wanted := map[string]*schema.GroupVersionResource{"devicetaintrules": &found.rules, "resourceslices": &found.slices, "resourceclaims": &found.claims}
	for _, version := range group.Versions {
		var list metav1.APIResourceList
		if err := get(version.GroupVersion, &list); err != nil {
			return served{}, err
		}
		for _, resource := range list.APIResources {
			if slot := wanted[resource.Name]; slot != nil && slot.Empty() {
				*slot = schema.GroupVersionResource{Group: resourcev1.GroupName, Version: version.Version, Resource: resource.Name}
			}
		}
		if found.on() {
			break
		}
	}
	return found, nil
}

// listAll keeps of each page only what read makes of it.
func listAll[T any](ctx context.Context, s server, kind schema.GroupVersionResource, selector string, read func(*unstructured.Unstructured) (T, error)) ([]T, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.dynamic.Resource(kind).List(ctx, options)
	})
	var all []T
	err := pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(object runtime.Object) error {
		item, err := read(object.(*unstructured.Unstructured))
		all = append(all, item)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", kind.Resource, err)
	}
	return all, nil
}
