package learn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
)

// Result is what Deny would have done to one agent's writes.
type Result struct {
	Subject
	Evidence Evidence
	// Refusals are sorted by their count, highest first.
	Refusals []Refusal
	// Unknown are the writes whose verdict depends on what the log does not show.
	Unknown []*Note
	// LeftToWebhook are the evictions and execs that admission allows for any pod.
	LeftToWebhook []*Note
}

// Refusal is writes that the policy cannot tell apart.
type Refusal struct {
	Evidence
	// Message is the server's for the first of them by node and name.
	Message string
	Callers []string
	// AuditID finds that first one in the log.
	AuditID string
}

// Refused counts the writes that Deny would have refused.
func (r *Result) Refused() int {
	count := 0
	for _, refusal := range r.Refusals {
		count += refusal.Writes
	}
	return count
}

// Safe reports whether there are writes, and all are known to pass.
func (r *Result) Safe() bool { return r.Evidence.Writes > 0 && len(r.Refusals)+len(r.Unknown) == 0 }

// Replay judges every write in a log as each subject would in Deny mode.
func Replay(ctx context.Context, source audit.Source, subjects []Subject) ([]*Result, Reading, error) {
	s := newSurvey()
	var replays []*replay
	byUser := map[string][]*replay{}
	for _, subject := range subjects {
		r := &replay{survey: s, Result: Result{Subject: subject}, classes: map[string]*class{}, unknown: notes{}}
		user := confine.UserOf(confine.AccountOf(subject.Policy))
		if subject.Policy.Spec.Kubelet != nil {
			user = admit.KubeletPrefix
		}
		replays, byUser[user] = append(replays, r), append(byUser[user], r)
	}
	err := s.read(ctx, source, func(w *audit.Write, e *audit.Event) {
		user := w.Username
		if w.UnderKubeletPolicy() {
			user = admit.KubeletPrefix
		}
		if len(byUser[user]) > 0 && w.Outcome != audit.Admitted && w.Outcome != audit.Refused {
			s.Ignored[w.Outcome]++
			return
		}
		for _, r := range byUser[user] {
			r.observe(w, e.ID)
		}
	})
	if err != nil {
		return nil, s.Reading, err
	}
	results := make([]*Result, len(replays))
	for i, r := range replays {
		if err := r.judge(ctx); err != nil {
			return nil, s.Reading, fmt.Errorf("replaying against policy %q: %w", r.Policy.Name, err)
		}
		results[i] = &r.Result
	}
	return results, s.Reading, nil
}

type replay struct {
	*survey
	Result
	classes map[string]*class
	unknown notes
	scratch []byte
}

// class is writes that share a verdict, which is then worked out once.
type class struct {
	Evidence
	first   *audit.Write
	auditID string
}

func (r *replay) observe(w *audit.Write, auditID string) {
	// This also bounds the time spent in evaluation.
	const cost = 2048
	node := r.node(w.Node)
	r.Evidence.add(node, 1)
	r.scratch = appendTarget(appendShape(r.scratch[:0], w), w, r.Policy)
	c := r.classes[string(r.scratch)]
	if c == nil {
		if !r.budget.take(w.Node, cost+3*len(r.scratch)) {
			r.unknown.on(w.Action(), "too many distinct writes to replay them all").add(node, 1)
			return
		}
		c = &class{}
		r.classes[string(r.scratch)] = c
	}
	c.add(node, 1)
	if c.first == nil || cmp.Or(cmp.Compare(w.Node, c.first.Node), cmp.Compare(w.Namespace, c.first.Namespace), cmp.Compare(w.Name, c.first.Name)) < 0 {
		c.first, c.auditID = w, auditID
	}
}

// appendTarget tells targets apart as far as any rule of the policy could.
func appendTarget(shape []byte, w *audit.Write, policy *v1alpha1.NodeAgentPolicy) []byte {
	spec := &policy.Spec
	shape = appendFlags(shape, w.Name == w.Node, w.Name == "")
	if spec.Kubelet != nil {
		return append(shape, w.Namespace...)
	}
	if spec.Heartbeat != nil && w.IsLease() || w.IsShadow() {
		shape = appendFlags(shape, w.Outcome == audit.Refused, w.Namespace == spec.ServiceAccount.Namespace,
			w.Name == v1alpha1.ShadowNodeName(policy.Name, w.Node), strings.HasPrefix(w.Name, v1alpha1.ShadowNodeName(policy.Name, "")))
	}
	for _, rule := range spec.Objects {
		before, after, _ := strings.Cut(rule.Node.Name, confine.NodePlaceholder)
		shape = appendFlags(shape, w.Namespace == rule.Namespace, w.Name == before+w.Node+after)
	}
	for _, rule := range spec.Shared {
		shape = appendFlags(shape, w.Namespace == rule.Namespace)
		for _, name := range rule.Names {
			shape = appendFlags(shape, w.Name == name, strings.HasPrefix(w.Name, strings.TrimSuffix(name, "*")))
		}
	}
	for _, rule := range spec.Unconfined {
		shape = appendFlags(shape, w.Namespace == rule.Namespace)
	}
	if w.IsToken() {
		shape = append(shape, w.Target()...)
	}
	return shape
}

func (r *replay) judge(ctx context.Context) error {
	if len(r.classes) == 0 {
		r.Unknown = r.unknown.sorted()
		return nil
	}
	engine, err := confine.Engine(r.Set, v1alpha1.ModeDeny, r.Policy)
	if err != nil {
		return err
	}
	// Classes that differ only in keys that pass can share a message.
	byMessage, leftToWebhook := map[string]*Refusal{}, notes{}
	for _, shape := range slices.Sorted(maps.Keys(r.classes)) {
		c := r.classes[shape]
		decision, depends, err := c.first.Judge(ctx, engine, &r.Policy.Spec)
		switch {
		case err != nil || ctx.Err() != nil:
			return errors.Join(err, ctx.Err())
		case !decision.Allowed:
			if byMessage[decision.Message] == nil {
				byMessage[decision.Message] = &Refusal{Message: decision.Message, AuditID: c.auditID}
			}
			byMessage[decision.Message].merge(c.Evidence)
		case depends != 0:
			r.unknown.on(c.first.Action(), notShown(depends)).merge(c.Evidence)
		default:
			if left, err := c.first.LeftToWebhook(ctx, r.Policy); err != nil {
				return err
			} else if left {
				leftToWebhook.on(c.first.Action(), "only nodemoat webhook holds these to the caller's node, and the log does not show whether it would refuse them").merge(c.Evidence)
			}
		}
	}
	for _, refusal := range byMessage {
		refusal.Callers = refusal.nodeNames(r.nodeNames)
		r.Refusals = append(r.Refusals, *refusal)
	}
	slices.SortFunc(r.Refusals, func(a, b Refusal) int { return cmp.Or(b.Writes-a.Writes, cmp.Compare(a.Message, b.Message)) })
	r.Unknown, r.LeftToWebhook = r.unknown.sorted(), leftToWebhook.sorted()
	return nil
}
