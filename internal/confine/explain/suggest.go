package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
	"nodemoat/internal/snapshot"
)

// suggest fills in the offending keys, and an edit or the reason for none.
func (x *explainer) suggest(ctx context.Context, c *candidate) (err error) {
	step, w := &c.step, x.request.write
	keys := w.Changed
	if step.Rule == confine.RuleOwnKeys {
		if keys, err = offenders(ctx, c, w, keys); err != nil {
			return err
		}
	}
	if step.Rule == confine.RuleOwnKeys || step.Rule == confine.RuleUnlisted && (w.IsNode() || w.IsPod()) {
		for _, key := range keys {
			step.OffendingKeys = append(step.OffendingKeys, OffendingKey{key.Kind, key.Name})
		}
	}
	if step.NoEdit = x.objection(c, keys); step.NoEdit != "" {
		return nil
	}
	e := editor{c.agent, w, keys}
	for _, edit := range e.edits(step.Rule, x.isNode) {
		if allowed, err := x.allows(ctx, c, edit.Policy.Spec); allowed || err != nil {
			step.Edit = edit
			return err
		}
	}
	step.NoEdit = "no addition would allow this without opening objects that may be other nodes'"
	return nil
}

// offenders asks the policy itself which keys it refuses, in ever smaller groups:
// its message names only the first few.
func offenders(ctx context.Context, c *candidate, w *audit.Write, keys []audit.Key) ([]audit.Key, error) {
	part := *w
	part.Changed = keys
	decision, _, err := part.Judge(ctx, c.strict, &c.agent.Spec)
	if err != nil || decision.Allowed {
		return nil, err
	}
	if len(keys) <= 1 {
		return keys, nil
	}
	const ways = 16
	var all []audit.Key
	for chunk := range slices.Chunk(keys, (len(keys)+ways-1)/ways) {
		found, err := offenders(ctx, c, w, chunk)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, ctx.Err()
}

func (x *explainer) isNode(name string) bool {
	return slices.ContainsFunc(x.snapshot.Nodes, func(n *snapshot.Node) bool { return n.Name == name })
}

// objection says why no edit can or should allow the request.
func (x *explainer) objection(c *candidate, keys []audit.Key) string {
	w := x.request.write
	_, foreign := audit.NameTie(w.Name, w.Node, x.isNode)
	switch objection := w.Objection(); {
	case objection != "":
		return string(objection)
	case c.step.Rule == confine.RuleTooManyKeys:
		return string(audit.Oversized)
	case c.step.Rule == confine.RuleOwnShadow:
		return "every policy holds ShadowNodes and heartbeat Leases to their owners"
	case c.step.Rule == confine.RuleOwnNode:
		return "the policy ties these objects to their nodes, and this one is not tied to the caller's both before and after the write"
	case w.IsBlind() || w.IsEvent() || w.IsToken():
		return ""
	case foreign && !w.IsPod() && !w.IsNode():
		return string(audit.CrossNode)
	case w.Hidden&audit.HiddenOwner != 0 && (w.IsPod() || !strings.Contains(w.Name, w.Node)):
		return "the event does not show " + audit.HiddenOwner.String()
	case w.Hidden&audit.HiddenKeys != 0 && len(keys) == 0 && (w.IsNode() || w.IsPod()):
		return "the event does not show " + audit.HiddenKeys.String()
	}
	for _, key := range keys {
		if objection := w.ObjectionTo(key); objection != "" {
			return fmt.Sprintf("%s: %s", key, objection)
		}
	}
	return ""
}
