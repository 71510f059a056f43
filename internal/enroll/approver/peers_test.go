package approver

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/inventory/draft"
	"nodemoat/internal/testcluster/testchart"
)

// Each test here is a case that broke for the users of another approver.

// existing gives a node that runs, with its identity.
func (w world) existing(name, spec string) {
	w.Node(w.t, name)
	w.identify(name, spec)
}

func TestInventoryWithCapitals(t *testing.T) {
	w := newWorld(t)
	w.start()
	var set draft.Set
	var manifest strings.Builder
	must(t, set.Read("machines.csv", strings.NewReader("name,IP,FQDN\nNode1.Corp,"+home+" 2001:DB8:0::1,Node1.Corp.Example.\n")))
	must(t, set.WriteYAML(&manifest, func(string) bool { return false }))
	w.Apply(t, manifest.String())
	kubelet := w.send(newMachine(t, "node1.corp").request(w.token)).granted()
	w.send(newMachine(t, "node1.corp").serving(kubelet, "NODE1.corp", "node1.corp.example", "2001:db8::1")).granted()

	w.existing("n2", "addresses: [{type: InternalDNS, address: Node2.Corp.}]")
	w.serve("n2", "node2.corp").granted()
}

func TestEgressAddressOnTheInterface(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.existing("n1", "addresses: [{type: InternalIP, address: 192.0.2.5}]")
	request := w.serve("n1", "192.0.2.5", "192.0.2.99").waits(ReasonUnlistedAddress, "name 192.0.2.99, which", "addressRanges")
	if event := w.events("n1", ReasonUnlistedAddress)[0]; !containsAll(event.Note, request.Name, "192.0.2.99") {
		t.Errorf("the Event says %q", event.Note)
	}
	w.identify("n1", "addresses: [{type: InternalIP, address: 192.0.2.5}]\naddressRanges: [192.0.2.96/29]")
	request.granted()
}

func TestServingRequestBeforeItsIdentityAndNode(t *testing.T) {
	w := newWorld(t)
	w.start()
	request := w.serve("n1", home)
	w.identify("n1", byAddress)
	request.waits(ReasonNodeNotFound)
	w.Node(t, "n1")
	request.granted()
}

func TestMassRenewalOfUnknownNodes(t *testing.T) {
	w := newWorld(t)
	w.start()
	var last ticket
	for i := range 120 {
		name := fmt.Sprint("unknown-", i)
		last = w.send(newMachine(t, name).request(w.impersonate(name)))
	}
	w.relay(w.identify("n1", byAddress), "").granted()
	last.untouched()
}

func TestDuplicatesAndOtherSignersFillNoLimit(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.existing("n1", byAddress)
	m, kubelet := newMachine(t, "n1"), w.Kubelet(t, "n1")
	var other ticket
	for range 3 * maxPerRequester {
		w.send(m.serving(kubelet, "192.0.2.99"))
		multus := m.request(kubelet)
		multus.Spec.SignerName = "example.com/multus"
		other = w.send(multus)
	}
	w.send(m.serving(kubelet, home)).granted()
	w.send(m.request(kubelet)).granted()
	w.relay(w.identify("n2", external), "I am vm-2").granted()
	other.untouched()
}

func TestNodeNameIsNoPrefixOfItsDNSName(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.existing("web1", "addresses: [{type: InternalDNS, address: ip-10-0-0-5.internal}]")
	w.serve("web1", "web1", "ip-10-0-0-5.internal").granted()
	w.serve("web1", "web10", "web1.internal").waits(ReasonUnlistedAddress, "web1.internal and web10")
}

func TestNameThatDoesNotResolve(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.existing("n1", "addresses: [{type: InternalDNS, address: n1.invalid}, {type: InternalIP, address: "+home+"}]")
	w.serve("n1", "n1.invalid", home).granted()
}

func TestJoinRunsAgainAfterAReboot(t *testing.T) {
	w := newWorld(t)
	w.start()
	m, renewed := w.identify("n1", external), newMachine(t, "n1")
	w.send(renewed.request(w.relay(m, "I am vm-1").granted())).recorded()
	w.run(m)
	w.report(m, v1alpha1.ConfigFailed)
	before, node := w.identity("n1").Status.Enrollment, w.node("n1")
	for range maxCredentials + 1 {
		w.relay(m, "I am vm-1").recorded()
	}
	after := w.identity("n1")
	if w.node("n1").ResourceVersion != node.ResourceVersion || after.Status.Enrollment.Request != before.Request || !enroll.Holds(after, renewed.digest) {
		t.Errorf("the Node has %v, and the record is %+v", w.node("n1").Spec.Taints, after.Status.Enrollment)
	}
}

func TestDocumentThatIsUsedAlready(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.relay(w.identify("n1", external), "I am i-0123").granted()
	w.relay(newMachine(t, "n1"), "I am i-0123").waits(enroll.ReasonAlreadyEnrolled, "n1 enrolled", "nodemoat reprovision n1")
	second := w.relay(w.identify("n2", external), "I am i-0123").waits(ReasonSubjectInUse, "i-0123", "as n1", "nodemoat reprovision n1")
	if w.wantEnrolled("n2"); w.node("n2") != nil {
		t.Error("a Node was made")
	}
	must(t, w.admin.Delete(t.Context(), w.identity("n1")))
	second.granted()
}

func TestCertificateExpiredDuringLongDowntime(t *testing.T) {
	w := newWorld(t)
	w.start()
	m := w.identify("n1", external)
	first := m.relayed(w.server, "I am vm-1")
	first.Name = "slot-0"
	old := w.send(first)
	old.recorded()
	w.run(m)
	must(t, w.admin.Delete(t.Context(), old.csr))

	// The key alone is not enough, even under the name that is on record.
	first.relay.Evidence = []byte("stale")
	w.send(first).waits(ReasonEvidenceRefused)
	w.relay(m, "I am a clone").waits(enroll.ReasonAlreadyEnrolled, "vm-1", "a clone")
	must(t, w.admin.Delete(t.Context(), w.node("n1")))
	kubelet := w.relay(m, "I am vm-1").granted()
	if w.tainted("n1") {
		t.Error("the Node of a machine that has its config is tainted")
	}
	w.send(newMachine(t, "n1").request(kubelet)).granted()
}

func TestVLANAddressAddedLater(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.existing("n1", byAddress)
	request := w.serve("n1", "198.51.100.7").waits(ReasonUnlistedAddress, "198.51.100.7")
	w.identify("n1", "addresses: [{type: InternalIP, address: 198.51.100.7}]")
	request.granted()
}

func TestOnlyAnIPAddress(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.existing("192.0.2.20", "{}")
	w.serve("192.0.2.20", "192.0.2.20").granted()
}

func TestDisklessNodeRejoins(t *testing.T) {
	w := newWorld(t)
	w.start()
	first, renewed, rebooted := w.identify("n1", tpm), newMachine(t, "n1"), newMachine(t, "n1")
	w.send(renewed.request(w.relay(first, "I am ek-1").granted())).recorded()
	w.run(first)
	again := w.relay(rebooted, "I am ek-1").waits(enroll.ReasonAlreadyEnrolled)

	w.identify("n1", rejoining)
	again.granted()
	w.events("n1", ReasonRejoined)
	w.relay(newMachine(t, "n1"), "I am ek-2").waits(enroll.ReasonAlreadyEnrolled, "ek-1", "ek-2")
	w.relay(newMachine(t, "n1"), "").await(enroll.ConditionChallenged, corev1.ConditionTrue, "TPM")
	w.wantEnrolled("n1", rebooted)
	if identity := w.identity("n1"); !w.tainted("n1") || enroll.Holds(identity, first.digest) || enroll.Holds(identity, renewed.digest) {
		t.Errorf("the Node has %v, and the record is %+v", w.node("n1").Spec.Taints, identity.Status.Enrollment)
	}
	w.run(rebooted)
}

func TestClockThatIsHoursOff(t *testing.T) {
	w := newWorld(t)
	for i, off := range []time.Duration{-5 * time.Hour, 5 * time.Hour} {
		stop := testchart.Run(t, w.Cluster, Role(Options{Verifiers: scripted(), now: func() time.Time { return time.Now().Add(off) }}))
		name := fmt.Sprint("n", i)
		w.relay(w.identify(name, rejoining), "I am "+name).granted()
		w.relay(newMachine(t, name), "I am "+name).granted()
		stop()
	}
}
