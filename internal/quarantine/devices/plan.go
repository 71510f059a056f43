package devices

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"nodemoat/api/v1alpha1"
)

// maxRules bounds what one node's forged slices can cost every scheduling decision.
const maxRules = 64

// situation is all that a plan depends on.
type situation struct {
	node     *corev1.Node
	pods     v1alpha1.PodAction
	recorded bool
	slices   []*slice
	claims   []*claim
	// rules are the node's own.
	rules []*rule

	isNode func(name string) bool
	// podsOf gives the pods that use a claim and still exist.
	podsOf   func(*claim) []*corev1.Pod
	budgeted func(*corev1.Pod) bool
}

// plan is sorted, and has one taint for each rule.
type plan struct {
	taints    []taint
	uncovered []gap
}

type taint struct {
	target target
	effect resourcev1.DeviceTaintEffect
	// heldFor is the pod whose disruption budget keeps the effect at NoSchedule.
	heldFor string
}

// gap is a target that the node can use and that stays untainted.
type gap struct {
	target target
	why    string
}

// poolUse is what speaks against tainting a pool.
type poolUse struct {
	// othersSlice has another node's name, and nodelessSlice has none.
	othersSlice, nodelessSlice *slice
	// othersDevices are those of nodeless slices that are not the node's alone.
	othersDevices map[string]bool
	claims        []*claim
}

func decide(s situation) plan {
	var p plan
	own, reachable := s.targets()
	for shared := range reachable {
		if whole := (target{pool: shared}); !own[whole] {
			p.uncovered = append(p.uncovered, gap{whole, "it may serve other nodes too"})
		}
	}
	present := map[target]resourcev1.DeviceTaintEffect{}
	for _, r := range s.rules {
		// A rule outlives its slices, or the node could shed it by withdrawing them.
		if r.intact() {
			present[r.target], own[r.target] = r.taint.Effect, true
		}
	}
	uses := s.uses(own)
	// A flood of forged pools must not crowd out the real ones.
	rank := func(t target) int {
		return slices.Index([]bool{len(uses[t.pool].claims) > 0, t.pool.name == s.node.Name, present[t] != "", true}, true)
	}
	for _, t := range slices.SortedFunc(maps.Keys(own), func(a, b target) int { return cmp.Or(rank(a)-rank(b), compareTargets(a, b)) }) {
		if len(p.taints) == maxRules {
			p.uncovered = append(p.uncovered, gap{t, fmt.Sprintf("a node gets at most %d rules", maxRules)})
		} else if why := s.objection(t, uses[t.pool]); why != "" {
			p.uncovered = append(p.uncovered, gap{t, why})
		} else {
			p.taints = append(p.taints, s.taint(t, uses[t.pool], present[t]))
		}
	}
	slices.SortFunc(p.taints, func(a, b taint) int { return compareTargets(a.target, b.target) })
	slices.SortFunc(p.uncovered, func(a, b gap) int { return compareTargets(a.target, b.target) })
	return p
}

func compareTargets(a, b target) int {
	return cmp.Or(cmp.Compare(a.pool.driver, b.pool.driver), cmp.Compare(a.pool.name, b.pool.name), cmp.Compare(a.device, b.device))
}

// targets gives what slices call the node's, and the pools that it shares with others.
func (s situation) targets() (own map[target]bool, reachable map[pool]bool) {
	own, reachable = map[target]bool{}, map[pool]bool{}
	for _, slice := range s.slices {
		if slice.node == s.node.Name {
			own[target{pool: slice.pool}] = true
		}
		for _, d := range slice.devices {
			if d.node == s.node.Name {
				own[target{slice.pool, d.name}] = true
			} else if d.node == "" && !reachable[slice.pool] && s.matches(d.selector) {
				reachable[slice.pool] = true
			}
		}
	}
	return own, reachable
}

func (s situation) matches(selector *corev1.NodeSelector) bool {
	if selector == nil {
		return true
	}
	matches, err := nodeaffinity.NewLazyErrorNodeSelector(selector).Match(s.node)
	return matches || err != nil
}

// uses counts slices of every generation, since the node can forge a newer one.
func (s situation) uses(targets map[target]bool) map[pool]*poolUse {
	uses := map[pool]*poolUse{}
	for t := range targets {
		uses[t.pool] = &poolUse{othersDevices: map[string]bool{}}
	}
	for _, slice := range s.slices {
		use := uses[slice.pool]
		switch {
		case use == nil || slice.node == s.node.Name:
		case slice.node != "":
			use.othersSlice = firstByName(use.othersSlice, slice)
		default:
			use.nodelessSlice = firstByName(use.nodelessSlice, slice)
			for _, d := range slice.devices {
				use.othersDevices[d.name] = use.othersDevices[d.name] || d.node != s.node.Name
			}
		}
	}
	for _, c := range s.claims {
		for _, d := range c.devices {
			if use := uses[d.pool]; use != nil && (len(use.claims) == 0 || use.claims[len(use.claims)-1] != c) {
				use.claims = append(use.claims, c)
			}
		}
	}
	for _, use := range uses {
		slices.SortFunc(use.claims, func(a, b *claim) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
	return uses
}

// firstByName keeps messages steady, whatever the order of a cache.
func firstByName(a, b *slice) *slice {
	if a != nil && a.Name < b.Name {
		return a
	}
	return b
}

// objection says why a rule might hit another node. That node's slices may be
// away for a moment, as while its driver restarts, so names and claims count too.
func (s situation) objection(t target, use *poolUse) string {
	namesake, _, _ := strings.Cut(t.pool.name, "/")
	switch {
	case use.othersSlice != nil:
		return fmt.Sprintf("ResourceSlice %s gives the pool to node %s", use.othersSlice.Name, use.othersSlice.node)
	case t.device == "" && use.nodelessSlice != nil:
		return fmt.Sprintf("ResourceSlice %s, which is not the node's, has the same pool", use.nodelessSlice.Name)
	case use.othersDevices[t.device]:
		return "a device that is not the node's has the same name"
	case namesake != s.node.Name && s.isNode(namesake):
		return "the pool is named after node " + namesake
	}
	for _, c := range use.claims {
		if c.node == s.node.Name || !slices.ContainsFunc(c.devices, t.covers) {
			continue
		}
		if c.node != "" || slices.ContainsFunc(s.podsOf(c), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != s.node.Name }) {
			return fmt.Sprintf("ResourceClaim %s/%s uses it on another node", c.Namespace, c.Name)
		}
	}
	return ""
}

// taint chooses the effect. NoExecute deletes pods with no regard for disruption budgets.
func (s situation) taint(t target, use *poolUse, present resourcev1.DeviceTaintEffect) taint {
	if s.pods == v1alpha1.PodsKeep || !s.recorded {
		return taint{target: t, effect: resourcev1.DeviceTaintEffectNoSchedule}
	}
	if s.pods != v1alpha1.PodsForceDelete && present != resourcev1.DeviceTaintEffectNoExecute {
		for _, c := range use.claims {
			if !slices.ContainsFunc(c.devices, t.covers) {
				continue
			}
			for _, pod := range s.podsOf(c) {
				if pod.DeletionTimestamp == nil && s.budgeted(pod) {
					return taint{t, resourcev1.DeviceTaintEffectNoSchedule, pod.Namespace + "/" + pod.Name}
				}
			}
		}
	}
	return taint{target: t, effect: resourcev1.DeviceTaintEffectNoExecute}
}
