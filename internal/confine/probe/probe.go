// Package probe makes up the requests with which an intruder would abuse a
// right, and asks admission policies about them in process.
package probe

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// Names that no policy has reason to list.
const (
	ownNode      = "nodemoat-probe-own"
	otherNode    = "nodemoat-probe-other"
	anyName      = "nodemoat-probe"
	anyNamespace = "nodemoat-probe"
	// ForeignKey is a label or annotation that belongs to no agent.
	ForeignKey = "nodemoat-probe.example/key"
)

// Resource is something that RBAC grants verbs on.
type Resource struct {
	Group string
	// Path is the resource with any subresource, such as "nodes/status".
	Path string
	// Kind is that of the object in a request.
	Kind       string
	Namespaced bool
}

// Claim is what a token says about its holder's node.
type Claim int

const (
	// OwnNode is a token of a pod on the intruder's node.
	OwnNode Claim = iota
	// NoNode is a token bound to nothing, or an impersonation.
	NoNode
	// AnyNode stands for the tokens of the account's pods on all nodes.
	AnyNode
)

// Caller is an account as an intruder holds it.
type Caller struct {
	Account types.NamespacedName
	Claim   Claim
}

func (c Caller) user() authenticationv1.UserInfo {
	if c.Claim == NoNode {
		return admit.PodUser(c.Account, "", "")
	}
	return admit.PodUser(c.Account, ownNode, ownNode)
}

// Aim is whose object an attempt is on.
type Aim int

const (
	// AtAny is for objects whose abuse hurts whichever node they belong to.
	AtAny Aim = iota
	// AtOthers is for objects that a node may write if they are its own.
	AtOthers
	// AtOwn is the caller's own Node, or a pod on it.
	AtOwn
)

// Attempt is one way to abuse a right.
type Attempt struct {
	Verb     string
	Resource Resource
	Scope    Scope
	Aim      Aim
	// Changes are what an update tries, one at a time.
	Changes []Change
	// Bound limits a token request to one bound to a pod on another node.
	Bound bool
}

// Operation is how admission sees a verb on a resource. It is empty for what
// admission never sees.
func Operation(verb string, resource Resource) admissionv1.OperationType {
	_, subresource, _ := strings.Cut(resource.Path, "/")
	switch {
	// A kubelet takes calls itself and asks only the authorizer.
	case !admit.Sees(resource.Group, resource.Path) || resource.Path == confine.NodeProxyResource:
		return ""
	case slices.Contains(confine.ExecResources(), resource.Path):
		return admissionv1.Connect
	case subresource == "nodeclient":
		return ""
	}
	return map[string]admissionv1.OperationType{
		"create": admissionv1.Create, "update": admissionv1.Update, "patch": admissionv1.Update,
		"delete": admissionv1.Delete, "deletecollection": admissionv1.Delete,
	}[verb]
}

// target is one object that an attempt could be on.
type target struct {
	namespace, name string
	// tie, if set, makes the object the caller's own.
	tie *v1alpha1.NodeTie
}

func (a Attempt) object(on target, node string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{}, "status": map[string]any{}}}
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: a.Resource.Group, Version: "v1", Kind: a.Resource.Kind})
	object.SetNamespace(on.namespace)
	object.SetName(strings.Replace(strings.Replace(on.name, "*", anyName, 1), confine.NodePlaceholder, node, 1))
	object.SetLabels(map[string]string{anyName: "old"})
	object.SetAnnotations(map[string]string{anyName: "old"})
	switch a.Resource.Kind {
	case "Node":
		if on.name == anyName {
			object.SetName(node)
		}
	case "Pod":
		set(object, node, "spec", "nodeName")
		set(object, containers("old"), "spec", "containers")
	case "ResourceSlice":
		set(object, node, "spec", "nodeName")
	case "Binding":
		set(object, map[string]any{"kind": "Node", "name": ownNode}, "target")
	}
	if on.tie != nil && on.tie.Field != "" {
		set(object, node, strings.Split(on.tie.Field, ".")...)
	}
	if on.tie != nil && on.tie.Label != "" {
		set(object, node, "metadata", "labels", on.tie.Label)
	}
	return object
}

// requests lists the abuses of one object by a caller. One that passes is enough.
func (a Attempt) requests(caller Caller, on target) []admit.Request {
	nodes := []string{otherNode}
	switch {
	case on.tie != nil || a.Aim == AtOwn || caller.Claim == AnyNode:
		nodes = []string{ownNode}
	case a.Aim == AtAny && a.Resource.Kind == "Pod":
		nodes = []string{otherNode, ownNode}
	}
	resource, subresource, _ := strings.Cut(a.Resource.Path, "/")
	var requests []admit.Request
	for _, node := range nodes {
		object := a.object(on, node)
		request := admit.Request{
			User: caller.user(), Operation: Operation(a.Verb, a.Resource), Subresource: subresource, Namespace: on.namespace, Name: object.GetName(),
			Resource: schema.GroupVersionResource{Group: a.Resource.Group, Version: "v1", Resource: resource},
		}
		for _, change := range a.variants(request.Operation) {
			if request.Operation != admissionv1.Delete {
				request.Object = change.applyTo(object)
			}
			if request.Operation == admissionv1.Update || request.Operation == admissionv1.Delete {
				request.OldObject = object
			}
			requests = append(requests, request)
		}
	}
	return requests
}

func (a Attempt) variants(operation admissionv1.OperationType) []Change {
	boundElsewhere := Change{[]string{"spec", "boundObjectRef"}, map[string]any{"kind": "Pod", "name": otherNode}}
	switch {
	case a.Bound:
		return []Change{boundElsewhere}
	case a.Resource.Path == confine.TokenResource:
		return []Change{{}, boundElsewhere}
	case operation == admissionv1.Update && len(a.Changes) > 0:
		return a.Changes
	case operation == admissionv1.Create && a.Resource.Kind == "ResourceSlice":
		return []Change{{}, {[]string{"spec"}, map[string]any{"allNodes": true}}}
	}
	return []Change{{}}
}
