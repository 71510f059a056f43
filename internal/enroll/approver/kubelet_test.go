package approver

import (
	"crypto/x509/pkix"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/testcluster/assets"
	"nodemoat/internal/testcluster/testchart"
)

// kubeadmBindings have the controller manager approve first certificates and renewals.
func (w world) kubeadmBindings() {
	w.bind("system:certificates.k8s.io:certificatesigningrequests:nodeclient", "Group", "system:bootstrappers:kubeadm:default-node-token")
	w.bind("system:certificates.k8s.io:certificatesigningrequests:selfnodeclient", "Group", "system:nodes")
}

// awaitSecondAfter is for objects that must differ in age. The API server has this clock, in whole seconds.
func (w world) awaitSecondAfter(created metav1.Time) {
	w.until("a second has passed", func() bool { return time.Since(created.Time) >= time.Second })
}

func TestBootstrapToken(t *testing.T) {
	w := newWorld(t)
	w.start()
	m := w.identify("n1", byAddress+"labels: {pool: pay}")
	w.send(m.request(w.token)).granted()
	if record := w.identity("n1").Status.Enrollment; record.Method != v1alpha1.MethodBootstrapToken || w.tainted("n1") || w.node("n1").Labels["pool"] != "pay" {
		t.Errorf("the record is %+v, and the Node %v", record, w.node("n1"))
	}
	kubelet := w.send(m.request(w.token)).recorded()
	w.send(newMachine(t, "n1").request(w.token)).waits(enroll.ReasonAlreadyEnrolled, "nodemoat reprovision n1")
	w.send(newMachine(t, "n1").serving(kubelet, home)).granted()
	w.run(m)
	w.send(m.request(w.token)).waits(enroll.ReasonAlreadyEnrolled)
	w.wantEnrolled("n1", m)
}

func TestBootstrapTokenLiftsTheTaintOfAnEarlierEnrolment(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.relay(w.identify("n1", byAddress), "").granted()
	w.reset("n1")
	w.Apply(t, "---\n{apiVersion: v1, kind: Node, metadata: {name: n1}, spec: {taints: [{key: "+v1alpha1.StartupTaint+", effect: NoSchedule}]}}")
	w.send(newMachine(t, "n1").request(w.token)).granted()
	w.Eventually(t, func() error {
		if w.tainted("n1") {
			return errors.New("the Node is tainted")
		}
		return nil
	})
}

func TestBootstrapTokenIsNotEnough(t *testing.T) {
	w := newWorld(t)
	stop := w.start()
	w.send(w.identify("attested", tpm).request(w.token)).waits(ReasonTokenNotEnough, "tpm")
	w.send(w.identify("tokened", "tokens: [{sha256: "+strings.Repeat("c", 64)+"}]").request(w.token)).waits(ReasonTokenNotEnough, "own token")
	w.Node(t, "running")
	w.send(w.identify("running", "{}").request(w.token)).waits(enroll.ReasonNodeExists)
	joined := w.identify("joined", byAddress)
	w.relay(joined, "").granted()
	w.send(joined.request(w.token)).waits(enroll.ReasonAlreadyEnrolled)
	stop()
	testchart.Run(t, w.Cluster, Role(Options{NoBootstrapTokens: true}))
	w.send(w.identify("plain", "{}").request(w.token)).waits(ReasonTokenNotEnough, "--bootstrap-tokens=false")
	for _, name := range []string{"attested", "tokened", "running", "plain"} {
		w.wantEnrolled(name)
	}
}

// A kubelet that has waited 15 minutes asks again, with another key.
func TestNewestRequestOfAWaitingKubeletWins(t *testing.T) {
	w := newWorld(t)
	dropped, current := w.send(newMachine(t, "n1").request(w.token)), newMachine(t, "n1")
	w.awaitSecondAfter(dropped.CreationTimestamp)
	newest := w.send(current.request(w.token))
	w.identify("n1", "{}")
	w.start()
	newest.granted()
	w.wantEnrolled("n1", current)
	dropped.waits(enroll.ReasonAlreadyEnrolled)
	w.reset("n1")
	dropped.denied(ReasonOutdated)
}

func TestFirstCertificateThatTheControllerManagerApproved(t *testing.T) {
	w := newWorld(t)
	w.kubeadmBindings()
	plain := w.identify("plain", "{}")
	fine, evasive := w.send(plain.request(w.token)), w.send(w.identify("attested", tpm).request(w.token))
	fine.issued()
	evasive.issued()
	w.start()
	fine.await(enroll.ConditionWaiting, corev1.ConditionFalse, ReasonApproved).recorded()
	evasive.await(enroll.ConditionWaiting, corev1.ConditionFalse, ReasonTokenNotEnough)
	if event := w.events("attested", ReasonApprovedElsewhere)[0]; !containsAll(event.Note, evasive.Name, "tpm") {
		t.Errorf("the Event says %q", event.Note)
	}
	w.identify("attested", "{}")
	w.reset("plain")
	for _, name := range []string{"attested", "plain"} {
		w.settle(name)
		w.wantEnrolled(name)
	}
}

func TestKubeletThatJoinedWhileTheApproverWasAway(t *testing.T) {
	w := newWorld(t)
	w.kubeadmBindings()
	victim := w.Node(t, "victim")
	honest := w.send(w.identify("n1", "{}").request(w.token))
	honest.issued()
	w.Node(t, "n1")
	w.awaitSecondAfter(victim.CreationTimestamp)
	usurper := w.send(w.identify("victim", "{}").request(w.token))
	usurper.issued()
	w.start()
	honest.await(enroll.ConditionWaiting, corev1.ConditionFalse, ReasonApproved, "not recorded")
	usurper.await(enroll.ConditionWaiting, corev1.ConditionFalse, enroll.ReasonNodeExists)
	w.events("victim", ReasonApprovedElsewhere)
	w.wantEnrolled("n1")
	w.wantEnrolled("victim")
}

func TestRenewalsAreChained(t *testing.T) {
	w := newWorld(t)
	stop := w.start()
	kubelet := w.relay(w.identify("n1", byAddress), "").granted()
	second, third, fourth, stranger := newMachine(t, "n1"), newMachine(t, "n1"), newMachine(t, "n1"), newMachine(t, "n1")
	kubelet = w.send(second.request(kubelet)).granted()
	w.send(stranger.request(w.Kubelet(t, "n1"))).waits(ReasonUnknownCredential, "does not descend")

	stop()
	w.kubeadmBindings()
	kubelet = w.send(third.request(kubelet)).issued()
	last := w.send(fourth.request(kubelet))
	last.issued()
	unchained := w.send(stranger.request(w.Kubelet(t, "n1")))
	unchained.issued()
	w.start()
	last.recorded()
	unchained.await(enroll.ConditionWaiting, corev1.ConditionFalse, ReasonUnknownCredential)
	w.events("n1", ReasonApprovedElsewhere)
	identity := w.identity("n1")
	if !enroll.Holds(identity, second.digest) || !enroll.Holds(identity, third.digest) || !enroll.Holds(identity, fourth.digest) || enroll.Holds(identity, stranger.digest) {
		t.Errorf("the record is %+v", identity.Status.Enrollment)
	}
}

// Kubernetes 1.30 does not say which certificate asked, and lets a kubelet ask for any name.
func TestRenewalOnTheOldestServer(t *testing.T) {
	w := newWorldOn(t, assets.Oldest)
	w.start()
	renewed := newMachine(t, "n1")
	kubelet := w.relay(w.identify("n1", byAddress), "").recorded()
	w.send(renewed.request(kubelet)).granted()
	if w.settle("n1"); enroll.Holds(w.identity("n1"), renewed.digest) {
		t.Error("a renewal of unknown descent is on record")
	}
	neighbour := w.identify("n2", "{}")
	w.send(neighbour.request(kubelet)).denied(ReasonOtherNode, "system:node:n1")
	w.send(neighbour.relayed(kubelet, "")).denied(ReasonOtherNode)
	w.send(neighbour.serving(kubelet, "n2")).denied(ReasonOtherNode)
	w.wantEnrolled("n2")
}

func TestExistingNodeNeedsNoJoining(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.Node(t, "n1")
	m := w.identify("n1", tpm)
	w.serve("n1", "n1", home).granted()
	w.send(m.request(w.Kubelet(t, "n1"))).granted()
	if w.wantEnrolled("n1"); w.tainted("n1") {
		t.Error("the Node was tainted")
	}
	w.reset("n1")
	w.serve("n1", "n1", home).waits(ReasonNodeNotFound)
	w.send(m.request(w.Kubelet(t, "n1"))).waits(ReasonNodeNotFound)
}

func TestServingNamesAreNeverTakenFromTheNode(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.patchStatus(w.Node(t, "n1"), `{"addresses": [{"type": "InternalIP", "address": "10.96.0.1"}]}`)
	w.identify("n1", "{}")
	w.serve("n1", "n1", "10.96.0.1").waits(ReasonUnlistedAddress, "10.96.0.1")
	w.serve("n1", "n1").granted()
}

func TestServingNamesNeverBelongToAnotherNode(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.Node(t, "n1")
	unlisted := w.Node(t, "192.0.2.9")
	w.identify("n1", "addresses: [{type: InternalDNS, address: N3.}]\naddressRanges: [192.0.2.0/24]")
	w.identify("n2", "addresses: [{type: ExternalIP, address: '::ffff:192.0.2.8'}, {type: Hostname, address: n1}]")
	w.identify("n3", "{}")
	w.serve("n1", "n1", "192.0.2.10").granted()
	listed := w.serve("n1", "192.0.2.8").waits(ReasonAddressOfAnother, "192.0.2.8 of n2")
	node := w.serve("n1", "192.0.2.9").waits(ReasonAddressOfAnother, "of 192.0.2.9")
	named := w.serve("n1", "n3").waits(ReasonAddressOfAnother, "of n3")
	w.identify("n2", "addresses: [{type: Hostname, address: n2}]")
	listed.granted()
	must(t, w.admin.Delete(t.Context(), unlisted))
	node.granted()
	must(t, w.admin.Delete(t.Context(), w.identity("n3")))
	named.granted()
}

func TestOthersRequestsAreLeftToThem(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.Node(t, "unknown")
	w.Node(t, "n1")
	stranger, m := newMachine(t, "unknown"), w.identify("n1", "{}")
	malformed, otherSigner := stranger.request(w.token), m.request(w.token)
	malformed.body.Subject.Organization = nil
	otherSigner.Spec.SignerName = certificatesv1.KubeAPIServerClientSignerName
	left := []ticket{
		w.send(stranger.request(w.token)), w.send(stranger.request(w.Kubelet(t, "unknown"))), w.serve("unknown", "10.96.0.1"),
		w.relay(stranger, ""), w.send(malformed), w.send(otherSigner),
	}
	w.send(m.serving(w.User(t, "provisioner"), "n1")).waits(ReasonUnknownRequester, "another approver")
	w.settle("n1")
	for _, request := range left {
		request.untouched()
	}
}

func TestMalformedRequestIsDenied(t *testing.T) {
	w := newWorld(t)
	w.start()
	a := w.identify("n1", byAddress).relayed(w.server, "")
	a.body.Subject = pkix.Name{CommonName: "system:node:n1", Organization: []string{"system:nodes", "system:masters"}}
	w.send(a).denied(ReasonMalformed, "system:masters")
	w.events("n1", ReasonMalformed)
	w.wantEnrolled("n1")
}

// The controller manager deletes a pending request only if it has no condition at all.
func TestConditionsAreWithdrawn(t *testing.T) {
	w := newWorld(t)
	var ahead atomic.Int64
	testchart.Run(t, w.Cluster, Role(Options{Verifiers: scripted(), now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }}))
	bare := func(k ticket) {
		w.until(k.Name+" has no condition", func() bool { return len(k.read().Status.Conditions) == 0 })
	}

	orphan := w.send(w.identify("n2", tpm).request(w.token)).waits(ReasonTokenNotEnough)
	must(t, w.admin.Delete(t.Context(), w.identity("n2")))
	bare(orphan)

	m := w.identify("n1", external)
	waiting := w.send(m.request(w.token)).waits(ReasonTokenNotEnough)
	challenged := w.relay(m, "").await(enroll.ConditionChallenged, corev1.ConditionTrue, "EXTERNAL")
	ahead.Store(int64(pendingLifetime - 2*time.Second))
	w.identify("n1", external+"labels: {one: turn}")
	bare(waiting)
	bare(challenged)
}
