package verify

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"path"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"nodemoat/internal/admit"
)

const (
	jsonType     = "application/json"
	kubeletGroup = "system:nodes"
)

// caller is a pod's token, or a node's kubelet. The zero value is the user who runs verify.
type caller struct {
	account   types.NamespacedName
	node, pod string
	kubelet   bool
}

func (c caller) user() authenticationv1.UserInfo {
	if c.kubelet {
		return admit.KubeletUser(c.node)
	}
	return admit.PodUser(c.account, c.node, c.pod)
}

// sign impersonates the caller. The server adds an account's groups itself.
func (c caller) sign(request *rest.Request) *rest.Request {
	if c == (caller{}) {
		return request
	}
	user := c.user()
	request.SetHeader(authenticationv1.ImpersonateUserHeader, user.Username)
	if c.kubelet {
		request.SetHeader(authenticationv1.ImpersonateGroupHeader, kubeletGroup)
	}
	for key, values := range user.Extra {
		request.SetHeader(authenticationv1.ImpersonateUserExtraHeaderPrefix+url.PathEscape(key), values...)
	}
	return request
}

type verb string

const (
	create verb = "create"
	// update is sent as a patch where RBAC allows, since a patch cannot conflict.
	update verb = "update"
	patch  verb = "patch"
	remove verb = "delete"
)

// write is a request to be sent as a dry run.
type write struct {
	as          caller
	verb        verb
	resource    *resource
	subresource string
	// object is the body of a create, and else the stored object.
	object object
	// change is what an update does. With none it writes the object as it is.
	change change
	// missing says why the object is only a stand-in, which must not be sent.
	missing string
	// afterAdmission knows the errors that the server gives only to a request
	// that admission has let in.
	afterAdmission func(error) bool
}

// writeTo starts a write to a stored object, or with none to a stand-in that is never sent.
func (p *prober) writeTo(r *resource, stored object, whyNone string) write {
	if stored == nil {
		return write{as: p.self, resource: r, object: blank(r, p.self.account.Namespace, madeUpName), missing: whyNone}
	}
	return write{as: p.self, resource: r, object: stored}
}

func (w write) by(v verb, subresource string) write {
	w.verb, w.subresource = v, subresource
	return w
}

func (w write) with(c change) write {
	w.change = c
	return w
}

// from is the same write by a pod on the given node.
func (w write) from(node string) write {
	if w.as.node != node {
		w.as.node, w.as.pod = node, madeUpName
	}
	return w
}

// urlName is empty for a plain create.
func (w write) urlName() string {
	if w.verb == create && w.subresource == "" {
		return ""
	}
	return w.object.GetName()
}

func (w write) String() string {
	return string(w.verb) + " " + w.resource.short(w.subresource) + " " + path.Join(w.object.GetNamespace(), w.object.GetName())
}

// admission is the request as a policy would see it.
func (w write) admission() admit.Request {
	request := admit.Request{
		User: w.as.user(), Resource: w.resource.GroupVersionResource, Subresource: w.subresource,
		Namespace: w.object.GetNamespace(), Name: w.object.GetName(),
	}
	switch w.verb {
	case create:
		request.Operation, request.Object = admissionv1.Create, w.object
	case remove:
		request.Operation, request.OldObject = admissionv1.Delete, w.object
	default:
		request.Operation, request.OldObject = admissionv1.Update, w.object
		request.Object, _ = w.change.apply(w.object)
	}
	return request
}

// dryRun starts every request of this package that is not a GET.
func (c *cluster) dryRun(method, url, contentType string, body []byte) *rest.Request {
	return c.client.Verb(method).AbsPath(url).Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", contentType).Body(body)
}

func (c *cluster) send(ctx context.Context, w write) (rest.Result, error) {
	method, contentType := http.MethodPost, jsonType
	changed, operations := w.change.apply(w.object)
	body, err := changed.MarshalJSON()
	switch w.verb {
	case update:
		method = http.MethodPut
	case patch:
		method, contentType = http.MethodPatch, string(types.JSONPatchType)
		body, err = json.Marshal(operations)
	case remove:
		// The server reads a delete's options from its body if it has one, and else from its URL.
		method = http.MethodDelete
		body, err = json.Marshal(metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	}
	if err != nil {
		return rest.Result{}, err
	}
	result := w.as.sign(c.dryRun(method, w.resource.url(w.object.GetNamespace(), w.urlName(), w.subresource), contentType, body)).Do(ctx)
	if err := result.Error(); err != nil && !isStatus(err) {
		return result, cmp.Or(ctx.Err(), err)
	}
	return result, nil
}
