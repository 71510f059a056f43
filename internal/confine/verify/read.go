package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type object = *unstructured.Unstructured

// sampleSize is how many objects are looked through for one to probe with.
const sampleSize = 100

// query selects one object by name, or the first few of a list.
type query struct {
	resource        *resource
	namespace, name string
	labels, fields  string
	limit           int
}

func (c *cluster) read(ctx context.Context, as caller, q query) ([]object, error) {
	request := as.sign(c.client.Get().AbsPath(q.resource.url(q.namespace, q.name, "")))
	if q.name == "" {
		request.Param("limit", strconv.Itoa(cmp.Or(q.limit, sampleSize))).Param("labelSelector", q.labels).Param("fieldSelector", q.fields)
	}
	body, err := bodyOf(request.Do(ctx))
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if q.name != "" {
		one := &unstructured.Unstructured{}
		return []object{one}, one.UnmarshalJSON(body)
	}
	var list unstructured.UnstructuredList
	if err := list.UnmarshalJSON(body); err != nil {
		return nil, err
	}
	objects := make([]object, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return objects, nil
}

// find gives objects to probe with, and the reason to report if none of them
// will do. What the user may not read is read as the agent, so that verify needs
// no right to read everything.
func (p *prober) find(ctx context.Context, q query) (found []object, whyNone string) {
	if q.resource.isCore("secrets") {
		return nil, "verify reads no Secrets"
	}
	found, err := p.read(ctx, caller{}, q)
	if apierrors.IsForbidden(err) {
		found, err = p.read(ctx, p.self, q)
	}
	name := q.resource.short("")
	switch {
	case apierrors.IsForbidden(err):
		return nil, "neither you nor the agent may read " + name
	case isStatus(err):
		return nil, fmt.Sprintf("%s could not be read: %v", name, err)
	case err != nil:
		p.abort("reading "+name, err)
	}
	return slices.DeleteFunc(found, func(o object) bool { return o.GetDeletionTimestamp() != nil }), "no object was found to try it on"
}

// isStatus reports whether the server answered, and knew the caller.
func isStatus(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && !apierrors.IsUnauthorized(err)
}

func nodeOfPod(pod object) string { return stringAt(pod, "spec", "nodeName") }

func stringAt(o object, path ...string) string {
	text, _, _ := unstructured.NestedString(o.Object, path...)
	return text
}
