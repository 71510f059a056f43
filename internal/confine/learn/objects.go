package learn

import (
	"cmp"
	"maps"
	"slices"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
)

// objects holds the writes to everything but Nodes, Pods, tokens and events.
// Which are per-node and which shared is known only at the end of the log.
type objects struct {
	shapes  map[string]*audit.Write
	counts  map[objectWrite]int
	scratch []byte
}

type objectWrite struct {
	shape      *audit.Write
	name, node string
}

func (a *agent) observeObject(w *audit.Write) {
	const shapeCost, nameCost = 512, 128
	o := &a.objects
	o.scratch = append(appendShape(o.scratch[:0], w), w.Namespace...)
	shape := o.shapes[string(o.scratch)]
	if shape == nil {
		if !a.budget.take(w.Node, shapeCost+3*len(o.scratch)) {
			a.leave(w, tooVaried, 1)
			return
		}
		shape = w
		o.shapes[string(o.scratch)] = w
	}
	key := objectWrite{shape, w.Name, w.Node}
	if o.counts[key] == 0 {
		// An object that is tied to the node can do without its name, so half
		// of the memory is kept for those that cannot.
		tied := len(w.NodeLabels)+len(w.OwnerFields()) > 0
		crowded := a.budget.spent[w.Node] > bytesPerNode/2 || a.budget.total > bytesInAll/2
		if _, foreign := audit.NameTie(w.Name, w.Node, a.isNode); foreign {
			a.leave(w, string(audit.CrossNode), 1).example(who(w))
			return
		} else if tied && crowded {
			key.name = ""
		}
		if o.counts[key] == 0 && !a.budget.take(w.Node, nameCost+len(key.name)) {
			a.leave(w, tooVaried, 1)
			return
		}
	}
	o.counts[key]++
}

// sighting is the writes of one shape by one node to one object.
type sighting struct {
	objectWrite
	writes int
	// ties are the single tests under which the object is the caller's.
	ties []v1alpha1.NodeTie
}

func (d *drafter) leaveSighting(s *sighting, reason string) {
	w := *s.shape
	w.Name, w.Node = s.name, s.node
	d.leave(&w, reason, s.writes).example(who(&w))
}

func (d *drafter) draftObjects() {
	byResource := map[string][]*sighting{}
	for key, writes := range d.objects.counts {
		s := &sighting{objectWrite: key, writes: writes}
		tie, foreign := audit.NameTie(s.name, s.node, d.isNode)
		if foreign {
			d.leaveSighting(s, string(audit.CrossNode))
			continue
		}
		if tie != "" {
			s.ties = append(s.ties, v1alpha1.NodeTie{Name: tie})
		}
		for _, field := range s.shape.OwnerFields() {
			s.ties = append(s.ties, v1alpha1.NodeTie{Field: field})
		}
		for _, label := range s.shape.NodeLabels {
			s.ties = append(s.ties, v1alpha1.NodeTie{Label: label})
		}
		resource := s.shape.Resource.Group + " " + s.shape.Resource.Resource
		byResource[resource] = append(byResource[resource], s)
	}
	for _, resource := range slices.Sorted(maps.Keys(byResource)) {
		first := len(d.spec.Objects)
		untied := d.draftTied(byResource[resource])
		d.draftShared(untied, d.spec.Objects[first:])
	}
}

// isValid checks rules that were made of the log's text.
func (d *drafter) isValid(spec v1alpha1.NodeAgentPolicySpec) bool {
	spec.ServiceAccount = d.spec.ServiceAccount
	return len(confine.Validate(confine.NewPolicy("draft", spec))) == 0
}

// draftTied adds rules for per-node objects, and returns what they do not cover.
func (d *drafter) draftTied(left []*sighting) []*sighting {
	const mostTies = 20
	for range mostTies {
		ranked := d.rankTies(left)
		if len(ranked) == 0 {
			break
		}
		var covered, rest []*sighting
		for _, s := range left {
			if slices.Contains(s.ties, ranked[0]) {
				covered = append(covered, s)
			} else {
				rest = append(rest, s)
			}
		}
		d.addTied(tighten(ranked, covered), covered)
		left = rest
	}
	return left
}

// rankTies puts first the tie that the most nodes bear out; among equals a
// name, then spec.nodeName, then another field, then a label.
func (d *drafter) rankTies(sightings []*sighting) []v1alpha1.NodeTie {
	const mostCandidates = 50
	evidence := tally[v1alpha1.NodeTie]{}
	for _, s := range sightings {
		for _, tie := range s.ties {
			evidence.add(tie, d.node(s.node), s.writes)
		}
	}
	nodes := map[v1alpha1.NodeTie]int{}
	for tie, e := range evidence {
		if e.Nodes() > 1 || !audit.LooksGenerated(tie.Name) {
			nodes[tie] = e.Nodes()
		}
	}
	kind := func(tie v1alpha1.NodeTie) int {
		return slices.Index([]bool{tie.Name != "", tie.Field == "spec.nodeName", tie.Field != "", true}, true)
	}
	ranked := slices.SortedFunc(maps.Keys(nodes), func(a, b v1alpha1.NodeTie) int {
		return cmp.Or(nodes[b]-nodes[a], kind(a)-kind(b), evidence[b].Writes-evidence[a].Writes,
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Label, b.Label))
	})
	return slices.DeleteFunc(ranked[:min(len(ranked), mostCandidates)], func(tie v1alpha1.NodeTie) bool {
		return !d.isValid(v1alpha1.NodeAgentPolicySpec{Objects: []v1alpha1.ObjectRule{{Resources: resourcesOf(sightings[:1], ""), Node: tie}}})
	})
}

// tighten pairs a name with a field or label where both always held: with one
// alone, an agent could squat on another node's name or claim to be that node.
func tighten(ranked []v1alpha1.NodeTie, covered []*sighting) v1alpha1.NodeTie {
	tie := ranked[0]
	for _, other := range ranked[1:] {
		if (other.Name == "") != (tie.Name == "") && !slices.ContainsFunc(covered, func(s *sighting) bool { return !slices.Contains(s.ties, other) }) {
			return v1alpha1.NodeTie{Name: tie.Name + other.Name, Field: tie.Field + other.Field, Label: tie.Label + other.Label}
		}
	}
	return tie
}

func (d *drafter) addTied(tie v1alpha1.NodeTie, covered []*sighting) {
	// Objects that follow pods turn up in ever more namespaces.
	const mostNamespaces = 2
	byNamespace := groupBy(covered, func(s *sighting) string { return s.shape.Namespace })
	if len(byNamespace) > mostNamespaces {
		byNamespace = map[string][]*sighting{"": covered}
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		sightings := byNamespace[namespace]
		rule := v1alpha1.ObjectRule{Resources: resourcesOf(sightings, namespace), Node: tie}
		if !d.isValid(v1alpha1.NodeAgentPolicySpec{Objects: []v1alpha1.ObjectRule{rule}}) || !d.fits(tie.Name+tie.Field+tie.Label, ruleCost) {
			d.leaveAll(sightings, tooVaried)
			continue
		}
		d.comments[item("objects", len(d.spec.Objects))] = d.evidenceOf(sightings).String()
		d.spec.Objects = append(d.spec.Objects, rule)
	}
}

func (d *drafter) leaveAll(sightings []*sighting, reason string) {
	for _, s := range sightings {
		d.leaveSighting(s, reason)
	}
}

func (d *drafter) evidenceOf(sightings []*sighting) Evidence {
	var evidence Evidence
	for _, s := range sightings {
		evidence.add(d.node(s.node), s.writes)
	}
	return evidence
}

func resourcesOf(sightings []*sighting, namespace string) v1alpha1.Resources {
	paths := groupBy(sightings, func(s *sighting) string { return s.shape.Path() })
	return v1alpha1.Resources{Group: sightings[0].shape.Resource.Group, Resources: slices.Sorted(maps.Keys(paths)), Namespace: namespace}
}

func groupBy(sightings []*sighting, key func(*sighting) string) map[string][]*sighting {
	groups := map[string][]*sighting{}
	for _, s := range sightings {
		groups[key(s)] = append(groups[key(s)], s)
	}
	return groups
}
