package learn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodemoat/internal/confine/audit"
	"nodemoat/internal/prose"
)

// Reasons for leaving a write out of a draft, beside audit's objections.
const (
	refusedAlready = "an admission policy refused them"
	tooVaried      = "too many distinct keys or names to keep; use a wildcard for those that are honest"
	suspectedCross = "cross-node write, it seems: other objects of this kind are tied to a node, and this one is not tied to the caller's"
	siblingName    = "cross-node write, it seems: the name looks like another node's"
	noStableTie    = "nothing ties these objects to a node, and their names will not recur; if they are honest, list the resource under unconfined"
	changedNothing = "they changed nothing, so the keys to allow are not known"
	blindEviction  = "neither the log nor admission shows the pod's node; pods.evict would allow evicting any pod, unless nodemoat webhook holds it to the node"
	blindExec      = "neither the log nor admission shows the pod's node; pods.exec would allow entering any pod, unless nodemoat webhook holds it to the node"
	blindKubelet   = "nodes/proxy under reads.ownNode would allow them; only nodemoat webhook --authorizer holds direct calls to the node's own kubelet"
	blindProxy     = "admission cannot hold a proxy to a node; only unconfined would allow it"
)

func notShown(hidden audit.Hidden) string { return "the log does not show " + hidden.String() }

// Note is about writes that a draft does not allow.
type Note struct {
	Action, Reason string
	Evidence
	// Examples are the first few in sorted order, and More is set if there are others.
	Examples []string
	More     bool
}

func (n *Note) String() string {
	text := fmt.Sprintf("%s, %s: %s", n.Action, n.Evidence, n.Reason)
	switch {
	case n.More:
		return fmt.Sprintf("%s (%s and more)", text, strings.Join(n.Examples, ", "))
	case len(n.Examples) > 0:
		return fmt.Sprintf("%s (%s)", text, prose.List(n.Examples))
	}
	return text
}

func (n *Note) example(text string) {
	const most, longest = 5, 200
	text = prose.Cut(text, longest)
	if i, found := slices.BinarySearch(n.Examples, text); !found {
		n.Examples = slices.Insert(n.Examples, i, text)
	}
	if len(n.Examples) > most {
		n.Examples, n.More = n.Examples[:most], true
	}
}

type notes map[[2]string]*Note

func (all notes) on(action, reason string) *Note {
	key := [2]string{action, reason}
	if all[key] == nil {
		all[key] = &Note{Action: action, Reason: reason}
	}
	return all[key]
}

// sorted puts cross-node writes first.
func (all notes) sorted() []*Note {
	rank := func(n *Note) int {
		if strings.HasPrefix(n.Reason, "cross-node") {
			return 0
		}
		return 1
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *Note) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Action, b.Action))
	})
}
