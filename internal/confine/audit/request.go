package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot/jsontree"
)

// Request makes up objects that differ in just the write's keys. A compiled
// NodeAgentPolicy decides it as it did the real request; a policy that reads
// values would not.
func (w *Write) Request() admit.Request {
	const ownPod = "own"
	request := admit.Request{Operation: w.Operation, Resource: w.Resource, Subresource: w.Subresource, Namespace: w.Namespace, Name: w.Name}
	request.Resource.Version = cmp.Or(w.Resource.Version, "v1")
	if account, isAccount := admit.Account(w.Username); isAccount {
		request.User = admit.PodUser(account, w.Node, ownPod)
	}
	request.User.Username = w.Username

	old := &unstructured.Unstructured{}
	old.SetGroupVersionKind(request.Resource.GroupVersion().WithKind("Object"))
	old.SetName(w.Name)
	for _, label := range w.NodeLabels {
		put(old.Object, w.Node, "metadata", "labels", label)
	}
	for _, field := range w.NodeFields {
		put(old.Object, w.Node, strings.Split(field, ".")...)
	}
	if w.ObjectNode != "" {
		put(old.Object, w.ObjectNode, "spec", "nodeName")
	}
	if w.IsShadow() {
		put(old.Object, strings.TrimSuffix(w.Name, "."+w.ObjectNode), "spec", "policy")
	}
	if w.TooLarge {
		old.SetFinalizers(make([]string, confine.MaxListItems+1))
	}
	switch w.BoundTo {
	case confine.BoundToOwnPod:
		put(old.Object, map[string]any{"kind": "Pod", "name": ownPod}, "spec", "boundObjectRef")
	case confine.BoundToOther:
		put(old.Object, map[string]any{"kind": "Node"}, "spec", "boundObjectRef")
	}
	if w.Operation != admissionv1.Delete {
		request.Object = old.DeepCopy()
		for _, key := range w.Changed {
			change(request.Object.Object, key)
		}
		if w.UnderKubeletPolicy() {
			w.putKubeletFacts(old.Object, request.Object.Object)
		}
	}
	if w.Operation == admissionv1.Update || w.Operation == admissionv1.Delete {
		request.OldObject = old
	}
	return request
}

// parentOf makes the maps on the way to the last name of a path.
func parentOf(object map[string]any, path []string) map[string]any {
	for _, name := range path[:len(path)-1] {
		inner, isMap := object[name].(map[string]any)
		if !isMap {
			inner = map[string]any{}
			object[name] = inner
		}
		object = inner
	}
	return object
}

func put(object map[string]any, value any, path ...string) {
	parentOf(object, path)[path[len(path)-1]] = value
}

func change(object map[string]any, key Key) {
	// No node has this name, so a tie through a changed key no longer holds.
	const changed = "(changed)"
	add := func(item any, path ...string) {
		list, _ := parentOf(object, path)[path[1]].([]any)
		put(object, append(list, item), path...)
	}
	switch key.Kind {
	case confine.Labels, confine.Annotations:
		put(object, changed, "metadata", string(key.Kind), key.Name)
	case confine.Capacity:
		put(object, changed, "status", "capacity", key.Name)
	case confine.Finalizers:
		add(key.Name, "metadata", "finalizers")
	case confine.Taints:
		add(map[string]any{"key": key.Name}, "spec", "taints")
	case confine.Conditions:
		add(map[string]any{"type": key.Name}, "status", "conditions")
	case confine.Fields:
		path := []string{key.Name}
		if section, name, found := strings.Cut(key.Name, "."); found && isSection(section) {
			path = []string{section, name}
		}
		// A tie that lies deeper in the field survives.
		if _, isMap := parentOf(object, path)[path[len(path)-1]].(map[string]any); isMap {
			path = append(path, changed)
		}
		put(object, changed, path...)
	}
}

// Describe reduces a request with real objects to a Write.
func Describe(request admit.Request) (*Write, error) {
	first := func(claim string) string { return append(slices.Clip(request.User.Extra[claim]), "")[0] }
	w := &Write{
		Username: request.User.Username, Node: nodeOf(request.User.Username, first(admit.NodeClaim)), Operation: request.Operation,
		Resource: request.Resource, Subresource: request.Subresource, Namespace: request.Namespace, Name: request.Name,
	}
	d := digester{seed: maphash.MakeSeed()}
	var objects []jsontree.Value
	for _, object := range []*unstructured.Unstructured{request.OldObject, request.Object} {
		if object == nil {
			continue
		}
		text, err := json.Marshal(object.Object)
		if err != nil {
			return nil, fmt.Errorf("encoding %q: %w", object.GetName(), err)
		}
		value, _, err := new(jsontree.Tree).Parse(text, 1)
		if err != nil {
			return nil, fmt.Errorf("encoding %q: %w", object.GetName(), err)
		}
		objects = append(objects, value)
	}
	if len(objects) == 2 {
		w.Changed = changes(d.digest(objects[0], w.IsNode()), d.digest(objects[1], w.IsNode()))
	}
	switch {
	case len(objects) == 1 && w.UnderKubeletPolicy():
		w.readCreated(&d, objects[0], false)
	case len(objects) == 0 || w.IsNode() || w.IsBlind():
	case w.IsToken():
		w.BoundTo = boundTo(objects[0], first(admit.PodClaim))
	default:
		w.readTies(objects[0])
		w.Hidden = 0
	}
	return w, nil
}
