package devices

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"nodemoat/api/v1alpha1"
)

func gpus(name string) pool { return pool{"gpu", name} }

func local(node, poolName string) *slice {
	return &slice{ObjectMeta: metav1.ObjectMeta{Name: node + "-" + poolName}, pool: gpus(poolName), node: node}
}

func nodeless(poolName string, devices ...device) *slice {
	return &slice{ObjectMeta: metav1.ObjectMeta{Name: "net"}, pool: gpus(poolName), devices: devices}
}

// held is a claim on one device, used by a pod that is named after its node.
func held(poolName, deviceName, pinnedTo, podOn string) *claim {
	return &claim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "c"}, node: pinnedTo,
		devices: []target{{gpus(poolName), deviceName}}, users: []resourcev1.ResourceClaimConsumerReference{{Name: podOn}},
	}
}

func written(t target, effect resourcev1.DeviceTaintEffect) *rule {
	return &rule{ObjectMeta: metav1.ObjectMeta{Name: ruleName("bad", t)}, node: "bad", target: t, taint: resourcev1.DeviceTaint{Effect: effect}}
}

func inRack(rack string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "rack", Operator: corev1.NodeSelectorOpIn, Values: []string{rack}}},
	}}}
}

// ofBad completes a situation of the node "bad", beside "good". Every pod has a budget.
func ofBad(s situation) situation {
	s.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "bad", Labels: map[string]string{"rack": "1"}}}
	s.isNode = func(name string) bool { return name == "bad" || name == "good" }
	s.budgeted = func(*corev1.Pod) bool { return true }
	s.podsOf = func(c *claim) []*corev1.Pod {
		return []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "p"}, Spec: corev1.PodSpec{NodeName: c.users[0].Name}}}
	}
	return s
}

func TestPlan(t *testing.T) {
	const noSchedule, noExecute = "Tainted with NoSchedule: ", "Tainted with NoExecute: "
	own, inUse := []*slice{local("bad", "p")}, []*claim{held("p", "d", "bad", "bad")}
	old := []*rule{written(target{pool: gpus("p")}, resourcev1.DeviceTaintEffectNoExecute)}
	widened := written(target{pool: gpus("p")}, resourcev1.DeviceTaintEffectNoExecute)
	widened.target.pool.name = ""
	for name, tt := range map[string]struct {
		in           situation
		reason, want string
	}{
		"no slices":       {situation{slices: []*slice{local("good", "q")}}, reasonNoDevices, "No ResourceSlice gives the node a device."},
		"not recorded":    {situation{slices: own, pods: v1alpha1.PodsForceDelete}, reasonTainted, noSchedule + "pool gpu/p."},
		"keep":            {situation{slices: own, pods: v1alpha1.PodsKeep, recorded: true, rules: old}, reasonTainted, noSchedule + "pool gpu/p."},
		"evict":           {situation{slices: own, pods: v1alpha1.PodsEvict, recorded: true}, reasonTainted, noExecute + "pool gpu/p."},
		"force, a budget": {situation{slices: own, claims: inUse, pods: v1alpha1.PodsForceDelete, recorded: true}, reasonTainted, noExecute + "pool gpu/p."},
		"evict, a budget": {situation{slices: own, claims: inUse, pods: v1alpha1.PodsEvict, recorded: true}, reasonTainted,
			noSchedule + "pool gpu/p. NoExecute ignores disruption budgets, so it waits for the eviction of ns/p."},
		"slices gone":      {situation{rules: old}, reasonTainted, noSchedule + "pool gpu/p."},
		"a rule tampered":  {situation{rules: []*rule{widened}}, reasonNoDevices, "No ResourceSlice gives the node a device."},
		"another's driver": {situation{slices: []*slice{own[0], {pool: pool{"nic", "p"}, node: "good"}}}, reasonTainted, noSchedule + "pool gpu/p."},
		"forged pool": {situation{slices: []*slice{local("bad", "bad"), own[0], local("good", "p")}}, reasonUncovered,
			noSchedule + "pool gpu/bad. Uncovered: pool gpu/p (ResourceSlice good-p gives the pool to node good)."},
		"taken over": {situation{rules: old, slices: []*slice{local("good", "p")}}, reasonUncovered, "Uncovered: pool gpu/p (ResourceSlice good-p gives the pool to node good)."},
		"a namesake": {situation{slices: []*slice{local("bad", "good/0")}}, reasonUncovered, "Uncovered: pool gpu/good/0 (the pool is named after node good)."},
		"in use elsewhere": {situation{slices: own, claims: []*claim{held("p", "d", "good", "good")}}, reasonUncovered,
			"Uncovered: pool gpu/p (ResourceClaim ns/c uses it on another node)."},
		"unpinned, elsewhere": {situation{slices: own, claims: []*claim{held("p", "d", "", "good")}}, reasonUncovered,
			"Uncovered: pool gpu/p (ResourceClaim ns/c uses it on another node)."},
		"unpinned, here": {situation{slices: own, claims: []*claim{held("p", "d", "", "bad")}}, reasonTainted, noSchedule + "pool gpu/p."},
		"forged network pool": {situation{slices: []*slice{own[0], nodeless("p", device{name: "d"})}}, reasonUncovered,
			"Uncovered: pool gpu/p (ResourceSlice net, which is not the node's, has the same pool)."},
		"all nodes":    {situation{slices: []*slice{nodeless("p", device{name: "d"})}}, reasonUncovered, "Uncovered: pool gpu/p (it may serve other nodes too)."},
		"its rack":     {situation{slices: []*slice{nodeless("p", device{name: "d", selector: inRack("1")})}}, reasonUncovered, "Uncovered: pool gpu/p (it may serve other nodes too)."},
		"another rack": {situation{slices: []*slice{nodeless("p", device{name: "d", selector: inRack("2")})}}, reasonNoDevices, "No ResourceSlice gives the node a device."},
		"per device": {situation{slices: []*slice{nodeless("p", device{name: "a", node: "bad"}, device{name: "b", node: "good"})}, claims: []*claim{held("p", "b", "good", "good")}},
			reasonTainted, noSchedule + "device a of pool gpu/p."},
		"colliding names": {situation{slices: []*slice{nodeless("p", device{name: "a", node: "good"}), nodeless("p", device{name: "a", node: "bad"})}}, reasonUncovered,
			"Uncovered: device a of pool gpu/p (a device that is not the node's has the same name)."},
	} {
		if got := decide(ofBad(tt.in)).condition(); got.Reason != tt.reason || got.Message != tt.want {
			t.Errorf("%s: got %s %q, want %s %q", name, got.Reason, got.Message, tt.reason, tt.want)
		}
	}
}

func TestAFloodOfPoolsIsBoundedAndHidesNoRealOne(t *testing.T) {
	s := situation{slices: []*slice{local("bad", "bad"), local("bad", "used")}, claims: []*claim{held("used", "d", "bad", "bad")}}
	for i := range 5000 {
		s.slices = append(s.slices, local("bad", fmt.Sprint("a", i)))
		if i < maxRules {
			s.rules = append(s.rules, written(target{pool: gpus(fmt.Sprint("a", i))}, resourcev1.DeviceTaintEffectNoSchedule))
		}
	}
	p := decide(ofBad(s))
	if len(p.taints) != maxRules || len(p.uncovered) != len(s.slices)-maxRules {
		t.Fatalf("got %d rules and %d gaps", len(p.taints), len(p.uncovered))
	}
	if last := p.taints[maxRules-2:]; last[0].target.pool.name != "bad" || last[1].target.pool.name != "used" {
		t.Errorf("the real pools are missing: %v", last)
	}
	if c := p.condition(); c.Reason != reasonUncovered || len(c.Message) > 400 || !strings.Contains(c.Message, "at most 64 rules") {
		t.Errorf("got %+v", c)
	}
}

// Whatever the slices and earlier rules, no rule matches what another node has
// or uses, each of the node's own slices is tainted or reported, and order is nothing.
func TestNoRuleEverHitsAnotherNode(t *testing.T) {
	pools, names, nodes := rapid.SampledFrom([]string{"p", "q", "bad", "good"}), rapid.SampledFrom([]string{"a", "b"}), rapid.SampledFrom([]string{"bad", "good", ""})
	cases := rapid.Custom(func(t *rapid.T) (s situation) {
		for i := range rapid.IntRange(0, 5).Draw(t, "slices") {
			made := local(nodes.Draw(t, "node"), pools.Draw(t, "pool"))
			made.Name = fmt.Sprint(i)
			for made.node == "" && len(made.devices) < 2 {
				made.devices = append(made.devices, device{name: names.Draw(t, "device"), node: nodes.Draw(t, "node")})
			}
			s.slices = append(s.slices, made)
		}
		if rapid.Bool().Draw(t, "claimed") {
			node := rapid.SampledFrom([]string{"bad", "good"}).Draw(t, "user")
			s.claims = append(s.claims, held(pools.Draw(t, "pool"), names.Draw(t, "device"), rapid.SampledFrom([]string{node, ""}).Draw(t, "pin"), node))
		}
		if rapid.Bool().Draw(t, "ruled") {
			s.rules = append(s.rules, written(target{gpus(pools.Draw(t, "pool")), rapid.SampledFrom([]string{"", "a"}).Draw(t, "device")}, resourcev1.DeviceTaintEffectNoExecute))
		}
		return ofBad(s)
	})
	for seed := range 2000 {
		s := cases.Example(seed)
		p := decide(s)
		hit := func(d target) bool {
			return slices.ContainsFunc(p.taints, func(t taint) bool { return t.target.covers(d) })
		}
		for _, slice := range s.slices {
			whole := target{pool: slice.pool}
			if slice.node == "good" && (hit(target{slice.pool, "a"}) || hit(target{slice.pool, "b"})) ||
				slices.ContainsFunc(slice.devices, func(d device) bool { return d.node != "bad" && hit(target{slice.pool, d.name}) }) {
				t.Fatalf("seed %d: %+v hits %+v", seed, p, slice)
			}
			if slice.node == "bad" && hit(whole) == slices.ContainsFunc(p.uncovered, func(g gap) bool { return g.target == whole }) {
				t.Fatalf("seed %d: %+v does not account for %+v", seed, p, slice)
			}
		}
		for _, c := range s.claims {
			if c.users[0].Name != "bad" && hit(c.devices[0]) {
				t.Fatalf("seed %d: %+v hits %+v", seed, p, c)
			}
		}
		rand.New(rand.NewPCG(uint64(seed), 0)).Shuffle(len(s.slices), func(i, j int) { s.slices[i], s.slices[j] = s.slices[j], s.slices[i] })
		if again := decide(s); again.condition() != p.condition() {
			t.Fatalf("seed %d: %+v became %+v", seed, p, again)
		}
	}
}

func BenchmarkPlan(b *testing.B) {
	s := situation{slices: []*slice{local("bad", "bad")}}
	for i := range 5000 {
		node := fmt.Sprint("node-", i)
		s.slices = append(s.slices, local(node, node))
		for gpu := range 8 {
			s.claims = append(s.claims, held(node, fmt.Sprint(gpu), node, node))
		}
	}
	for b.Loop() {
		decide(ofBad(s))
	}
}
