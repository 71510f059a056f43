package learn

import (
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
)

// draftShared adds a rule for each object that the log shows to be no node's own.
func (d *drafter) draftShared(untied []*sighting, tied []v1alpha1.ObjectRule) {
	const mostNames = 20
	byObject := groupBy(untied, func(s *sighting) string { return s.shape.Namespace + "/" + s.name })
	for _, object := range slices.Sorted(maps.Keys(byObject)) {
		var shown []*sighting
		for _, s := range byObject[object] {
			if s.shape.Hidden&audit.HiddenOwner != 0 {
				d.leaveSighting(s, notShown(s.shape.Hidden))
			} else {
				shown = append(shown, s)
			}
		}
		// One node cannot forge another's writes, so two bear out that an object is shared.
		switch {
		case len(shown) == 0:
		case d.evidenceOf(shown).Nodes() > 1:
			d.addShared(shown)
		case slices.ContainsFunc(tied, shown[0].couldBelongUnder):
			d.leaveAll(shown, suspectedCross)
		case len(byObject) > mostNames || audit.LooksGenerated(shown[0].name):
			d.leaveAll(shown, noStableTie)
		case audit.LooksLikeSibling(shown[0].name, shown[0].node):
			d.leaveAll(shown, siblingName)
		default:
			d.addShared(shown)
		}
	}
}

// couldBelongUnder reports whether the object may be another node's under a rule.
func (s *sighting) couldBelongUnder(rule v1alpha1.ObjectRule) bool {
	return rule.Node.Name == "" || audit.FitsTie(s.name, rule.Node.Name)
}

func (d *drafter) addShared(sightings []*sighting) {
	first := sightings[0]
	rule := v1alpha1.SharedRule{Resources: resourcesOf(sightings, first.shape.Namespace), Names: []string{first.name}}
	// A name that ends in "*" would be a wildcard.
	if strings.Contains(first.name, "*") || !d.isValid(v1alpha1.NodeAgentPolicySpec{Shared: []v1alpha1.SharedRule{rule}}) {
		d.leaveAll(sightings, noStableTie)
		return
	}
	if !d.fits(first.name, ruleCost) {
		d.leaveAll(sightings, tooVaried)
		return
	}
	path := item("shared", len(d.spec.Shared))
	// A Lease's other fields change only when its holder does.
	whole := first.shape.IsLease() || slices.ContainsFunc(sightings, func(s *sighting) bool { return s.shape.Operation != admissionv1.Update })
	if !whole {
		if rule.Keys = d.sharedKeys(path, sightings); !confine.HasKeys(rule.Keys) {
			return
		}
	}
	d.comments[path] = d.evidenceOf(sightings).String()
	d.spec.Shared = append(d.spec.Shared, rule)
}

func (d *drafter) sharedKeys(path string, sightings []*sighting) v1alpha1.Keys {
	keys := tally[audit.Key]{}
	var idle []*sighting
	for _, s := range sightings {
		switch {
		case s.shape.Hidden != 0:
			d.leaveSighting(s, notShown(s.shape.Hidden))
		case len(s.shape.Changed) == 0:
			idle = append(idle, s)
		}
		left := map[audit.Objection]*Note{}
		for _, key := range s.shape.Changed {
			objection := s.shape.ObjectionTo(key)
			if objection == "" {
				keys.add(key, d.node(s.node), s.writes)
				continue
			}
			if left[objection] == nil {
				left[objection] = d.notes.on(s.shape.Action(), string(objection))
				left[objection].add(d.node(s.node), s.writes)
			}
			left[objection].example(key.String())
		}
	}
	if len(keys) == 0 {
		d.leaveAll(idle, changedNothing)
	}
	return d.keys(path, sightings[0].shape.Action(), keys).Keys
}
