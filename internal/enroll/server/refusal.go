package server

import (
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/server/gate"
	"nodemoat/internal/prose"
)

// refusal is for the operator. The caller learns none of it.
type refusal struct {
	// reason is one of a fixed few, since it labels a metric.
	reason string
	// message says what happened and what to do.
	message string
	// node is for the log, and concerned get an Event.
	node      string
	concerned []*v1alpha1.NodeIdentity
}

func refuse(reason, format string, args ...any) *refusal {
	return &refusal{reason: reason, message: fmt.Sprintf(format, args...)}
}

func failure(err error) *refusal {
	return refuse("ServerError", "%v; if this lasts, see the join server's log", err)
}

func (r *refusal) about(identity *v1alpha1.NodeIdentity) *refusal {
	r.node, r.concerned = identity.Name, append(r.concerned, identity)
	return r
}

// aboutAll bounds the Events that one request can cause.
func (r *refusal) aboutAll(identities []v1alpha1.NodeIdentity) *refusal {
	for i := range min(len(identities), 8) {
		r.about(&identities[i])
	}
	return r
}

// reject gives the one answer for every refusal: Ignition gives up on a 4xx, and boots on after a 204.
func (s *server) reject(c *call, r *refusal) {
	// These two are also what comes of a caller who hangs up, which is no fault.
	if c.Context().Err() != nil && (r.reason == "ServerError" || r.reason == "TooManyRequests") {
		r.concerned = nil
	}
	now, address := s.now(), c.origin.Address.String()
	s.quiet.info(address+" "+r.node+" "+r.reason, now, "Refused",
		"address", address, "route", c.route, "node", r.node, "reason", r.reason, "message", prose.Clip(r.message))
	for _, identity := range r.concerned {
		s.events.record(identity, now, corev1.EventTypeWarning, r.reason, "Refused "+address+": "+r.message)
	}
	s.gate.Delay(c.Request, c.origin)
	http.Error(c.response, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
}

// quietLog is for lines that callers can cause at will.
type quietLog struct {
	log       logr.Logger
	each, all *gate.Buckets
}

func newQuietLog(log logr.Logger) *quietLog {
	return &quietLog{log, gate.NewBuckets(20*time.Second, 3), gate.NewBuckets(50*time.Millisecond, 200)}
}

func (q *quietLog) info(key string, now time.Time, message string, values ...any) {
	if q.each.Allow(key, now) && q.all.Allow("", now) {
		q.log.Info(message, values...)
	}
}
