package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	reviewv1 "k8s.io/api/admission/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
)

// admit answers an AdmissionReview of an eviction, exec, attach or port-forward.
func (s *server) admit(w http.ResponseWriter, r *http.Request, confined bool) (*objection, error) {
	var review reviewv1.AdmissionReview
	err := decode(w, r, &review)
	if err == nil && (review.APIVersion != reviewv1.SchemeGroupVersion.String() || review.Request == nil) {
		err = errors.New("the body is no AdmissionReview of " + reviewv1.SchemeGroupVersion.String())
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return nil, err
	}
	o := s.agents.Load().judge(r.Context(), s.admissionQuestion(review.Request, confined))
	encode(w, reviewv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: admissionResponse(review.Request, o)})
	return o, nil
}

func (c *cluster) admissionQuestion(request *reviewv1.AdmissionRequest, confined bool) question {
	q := question{confined: confined, Request: admit.Request{
		User: request.UserInfo, Operation: admissionv1.OperationType(request.Operation), Resource: schema.GroupVersionResource(request.Resource),
		Subresource: request.SubResource, Namespace: request.Namespace, Name: request.Name,
	}}
	q.ask = func(ctx context.Context) (string, error) { return c.pods.askNode(ctx, q) }
	var eviction policyv1.Eviction
	if q.Subresource == "eviction" && json.Unmarshal(request.Object.Raw, &eviction) == nil {
		if options := eviction.DeleteOptions; options != nil && options.Preconditions != nil && options.Preconditions.UID != nil {
			q.known = c.pods.nodeOfUID(q.Namespace, q.Name, *options.Preconditions.UID)
		}
	}
	return q
}

func admissionResponse(request *reviewv1.AdmissionRequest, o *objection) *reviewv1.AdmissionResponse {
	response := &reviewv1.AdmissionResponse{UID: request.UID, Allowed: !o.denies()}
	if o == nil {
		return response
	}
	if o.rule == ruleGone {
		// A drain takes this status to mean that its work is done.
		response.Result = &metav1.Status{
			Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Message: o.message, Details: &metav1.StatusDetails{Kind: "pods", Name: request.Name},
		}
		return response
	}
	response.AuditAnnotations = map[string]string{"failure": o.message}
	switch o.mode {
	case v1alpha1.ModeDeny:
		response.Result = &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: o.message}
	case v1alpha1.ModeWarn:
		response.Warnings = []string{o.message}
	}
	return response
}
