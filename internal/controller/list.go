package controller

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

const pageSize = 200

// ListInPages is for servers that cannot stream a list. An informer would ask
// them for all objects at once, and hold them all before it trims any.
func ListInPages(options *cache.Options) {
	transforms := map[reflect.Type]toolscache.TransformFunc{}
	for kind, narrowed := range options.ByObject {
		transforms[reflect.TypeOf(kind)] = narrowed.Transform
	}
	options.NewInformer = func(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		if trim := transforms[reflect.TypeOf(kind)]; trim != nil {
			source = trimmedPages(toolscache.ToListerWatcherWithContext(source), trim)
		}
		return toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
	}
}

func trimmedPages(source toolscache.ListerWatcherWithContext, trim toolscache.TransformFunc) *toolscache.ListWatch {
	pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := source.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(item runtime.Object) error {
			_, err := trim(item)
			return err
		})
	}}
	return &toolscache.ListWatch{
		WatchFuncWithContext: source.WatchWithContext,
		// A server ignores the limit when it may answer from its cache, so this asks for the newest version.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list, _, err := pages.ListWithAlloc(ctx, metav1.ListOptions{})
			return list, err
		},
	}
}
