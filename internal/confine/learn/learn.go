// Package learn drafts NodeAgentPolicies from audit logs, and replays logs
// against policies.
package learn

import (
	"context"
	"maps"
	"slices"
	"strings"

	"nodemoat/internal/admit"
	"nodemoat/internal/confine/audit"
)

// Reading is what became of a log.
type Reading struct {
	audit.Summary
	// Ignored counts, by outcome, the agents' writes that say nothing about a policy.
	Ignored map[audit.Outcome]int
}

// survey reads a log, and holds what drafts and replays both need.
type survey struct {
	Reading
	// nodes numbers every node that the log shows to exist.
	nodes     map[string]int
	nodeNames []string
	budget    budget
}

func newSurvey() *survey {
	return &survey{Reading: Reading{Ignored: map[audit.Outcome]int{}}, nodes: map[string]int{}, budget: budget{spent: map[string]int{}}}
}

// read passes on every write that a policy could decide, once, with its event.
func (s *survey) read(ctx context.Context, source audit.Source, visit func(*audit.Write, *audit.Event)) (err error) {
	tracker := audit.NewTracker()
	s.Summary, err = audit.Read(ctx, source, func(e *audit.Event) {
		if kubelet, found := strings.CutPrefix(e.Username, admit.KubeletPrefix); found && !e.Impersonated {
			s.node(kubelet)
		}
		if e.Resource.Resource == "nodes" && e.Resource.Group == "" && e.Succeeded() && e.Verb != "list" && e.Verb != "watch" {
			s.node(e.Name)
		}
		if w := tracker.Observe(e); w != nil && w.Outcome != audit.Repeated {
			if !e.Impersonated {
				s.node(w.Node)
			}
			visit(w, e)
		}
	})
	return err
}

// maxNodes is far past the largest cluster. Further nodes go uncounted.
const maxNodes = 100_000

// node gives a node's number, or -1.
func (s *survey) node(name string) int {
	number, found := s.nodes[name]
	switch {
	case found:
		return number
	case name == "" || len(name) > maxKeyLength || len(s.nodes) == maxNodes:
		return -1
	}
	s.nodes[name], s.nodeNames = len(s.nodeNames), append(s.nodeNames, name)
	return len(s.nodeNames) - 1
}

func (s *survey) isNode(name string) bool {
	_, found := s.nodes[name]
	return found
}

// A compromised node chooses the keys and names in its part of the log. Each
// node has an allowance of memory, so that one cannot crowd out the others.
const (
	bytesPerNode = 1 << 20
	bytesInAll   = 32 << 20
	// maxKeyLength is that of a label key with the longest domain.
	maxKeyLength = 253 + 1 + 63
)

type budget struct {
	spent map[string]int
	total int
}

func (b *budget) take(node string, bytes int) bool {
	if b.total+bytes > bytesInAll || b.spent[node]+bytes > bytesPerNode {
		return false
	}
	b.total += bytes
	b.spent[node] += bytes
	return true
}

// appendShape encodes all of a write but its caller, namespace and name.
func appendShape(shape []byte, w *audit.Write) []byte {
	add := func(texts ...string) {
		for _, text := range texts {
			shape = append(append(shape, byte(len(text)), byte(len(text)>>8), byte(len(text)>>16)), text...)
		}
		shape = append(shape, 0xff, 0xff, 0xff)
	}
	add(string(w.Operation), w.Resource.Group, w.Resource.Resource, w.Subresource, w.BoundTo)
	add(w.NodeLabels...)
	add(w.NodeFields...)
	shape = appendFlags(append(shape, byte(w.Hidden)), w.TooLarge, w.Recorded, w.Node == "", w.ObjectNode == "", w.ObjectNode == w.Node)
	for _, key := range w.Changed {
		add(string(key.Kind), key.Name)
	}
	if w.IsKubelet() {
		add(w.Kubelet.Undone...)
		add(w.Kubelet.Owned...)
		add(w.Kubelet.Addresses...)
		for _, key := range slices.Sorted(maps.Keys(w.Kubelet.Values)) {
			add(key, w.Kubelet.Values[key])
		}
	}
	return shape
}

func appendFlags(shape []byte, flags ...bool) []byte {
	for _, flag := range flags {
		if shape = append(shape, 0); flag {
			shape[len(shape)-1] = 1
		}
	}
	return shape
}
