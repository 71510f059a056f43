package learn

import (
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
)

// agent gathers the writes of one account.
type agent struct {
	*survey
	account                 types.NamespacedName
	runsOnNodes, unrecorded bool
	ignored                 map[audit.Outcome]int
	notes                   notes
	objections              map[keyOn]audit.Objection

	all, ownNode, ownPods, podDeletes Evidence
	nodeKeys, podKeys                 tally[audit.Key]
	tokens                            tally[v1alpha1.AccountReference]
	eventGroups                       tally[string]
	objects                           objects
}

func newAgent(s *survey, account types.NamespacedName) *agent {
	return &agent{
		survey: s, account: account, ignored: map[audit.Outcome]int{}, notes: notes{}, objections: map[keyOn]audit.Objection{},
		nodeKeys: tally[audit.Key]{}, podKeys: tally[audit.Key]{}, tokens: tally[v1alpha1.AccountReference]{}, eventGroups: tally[string]{},
		objects: objects{shapes: map[string]*audit.Write{}, counts: map[objectWrite]int{}},
	}
}

func (a *agent) observe(w *audit.Write) {
	a.runsOnNodes = a.runsOnNodes || w.Outcome != audit.Impersonated && (w.Recorded || w.Node != "")
	if w.Outcome != audit.Admitted && w.Outcome != audit.Refused {
		a.ignored[w.Outcome]++
		return
	}
	node := a.node(w.Node)
	a.all.add(node, 1)
	a.unrecorded = a.unrecorded || w.Hidden != 0 && !w.Recorded && w.Outcome == audit.Admitted && !w.IsEvent()
	switch objection := w.Objection(); {
	case w.Hidden&audit.HiddenCaller != 0:
		a.leave(w, notShown(audit.HiddenCaller), 1)
	case objection != "":
		a.leave(w, string(objection), 1).example(who(w))
	case w.Outcome == audit.Refused:
		a.leave(w, refusedAlready, 1).example(who(w))
	case w.TooLarge && (w.IsNode() || w.IsPod()):
		a.leave(w, string(audit.Oversized), 1).example(who(w))
	case w.IsBlind():
		a.leave(w, blindReason(w), 1)
	case w.IsEvent():
		a.eventGroups.add(w.Resource.Group, node, 1)
	case w.IsToken():
		a.observeToken(w)
	case w.IsNode():
		a.observeKeys(w, &a.ownNode, a.nodeKeys)
	case !w.IsPod():
		a.observeObject(w)
	case w.Hidden&audit.HiddenOwner != 0:
		note := a.leave(w, notShown(w.Hidden), 1)
		for _, key := range w.Changed {
			note.example(key.String())
		}
	case w.Operation == admissionv1.Delete:
		a.podDeletes.add(node, 1)
	default:
		a.observeKeys(w, &a.ownPods, a.podKeys)
	}
}

func who(w *audit.Write) string {
	if w.Node == "" {
		return strconv.Quote(w.Target())
	}
	return strconv.Quote(w.Target()) + " from " + strconv.Quote(w.Node)
}

func blindReason(w *audit.Write) string {
	switch {
	case w.Subresource == "eviction":
		return blindEviction
	case w.IsNodeProxy():
		return blindKubelet
	case w.Subresource == "proxy":
		return blindProxy
	}
	return blindExec
}

func (a *agent) leave(w *audit.Write, reason string, writes int) *Note {
	note := a.notes.on(w.Action(), reason)
	note.add(a.node(w.Node), writes)
	return note
}

func (a *agent) observeToken(w *audit.Write) {
	const cost = 1024
	account := v1alpha1.AccountReference{Namespace: w.Namespace, Name: w.Name}
	_, valid := admit.Account(confine.UserOf(types.NamespacedName(account)))
	switch {
	case w.Hidden != 0:
		a.leave(w, notShown(w.Hidden), 1).example(who(w))
	case w.BoundTo != confine.BoundToNothing:
	case valid && (a.tokens[account] != nil || a.budget.take(w.Node, cost)):
		a.tokens.add(account, a.node(w.Node), 1)
	default:
		a.leave(w, tooVaried, 1)
	}
}

func (a *agent) observeKeys(w *audit.Write, writes *Evidence, keys tally[audit.Key]) {
	node := a.node(w.Node)
	writes.add(node, 1)
	if w.Hidden != 0 {
		a.leave(w, notShown(w.Hidden), 1)
	}
	left := map[string]*Note{}
	for _, key := range w.Changed {
		reason := ""
		if keys[key] == nil {
			// The key may be a slice of a long annotation.
			key.Name = strings.Clone(key.Name)
			reason = a.admitKey(w, key)
		}
		if reason == "" {
			keys.add(key, node, 1)
			continue
		}
		if left[reason] == nil {
			left[reason] = a.leave(w, reason, 1)
		}
		left[reason].example(key.String())
	}
}

// admitKey says why a key that is not yet in a tally must stay out.
func (a *agent) admitKey(w *audit.Write, key audit.Key) string {
	const cost = 700
	id := keyOn{w.Resource.Resource, key}
	switch objection, judged := a.objections[id]; {
	case judged:
		return string(objection)
	case len(key.Name) > maxKeyLength:
		return string(audit.InvalidKey)
	case !a.budget.take(w.Node, cost+len(key.Name)):
		return tooVaried
	}
	a.objections[id] = w.ObjectionTo(key)
	return string(a.objections[id])
}

type keyOn struct {
	resource string
	audit.Key
}
