package approver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/attest"
	"nodemoat/internal/enroll/inventory"
	"nodemoat/internal/testcluster/testchart"
)

func TestEnrolment(t *testing.T) {
	onEachVersion(t, func(t *testing.T, w world) {
		w.start()
		m := w.identify("n1", external+"labels: {node-restriction.kubernetes.io/pool: pay}\ntaints: [{key: pool, value: pay, effect: NoExecute}]")

		first := w.relay(m, "").await(enroll.ConditionChallenged, corev1.ConditionTrue, "EXTERNAL")
		if challenge := enroll.ChallengeOf(first.csr); !strings.HasPrefix(string(challenge), "who are you") || w.node("n1") != nil {
			t.Fatalf("the challenge is %q, and the Node %v", challenge, w.node("n1"))
		}
		w.wantEnrolled("n1")

		answer := w.relay(m, "I am vm-1")
		kubelet := answer.granted()
		record := w.identity("n1").Status.Enrollment
		if record.KeySHA256 != m.digest || record.Method != "external" || record.Subject != "vm-1" || record.Request != answer.Name {
			t.Errorf("the record is %+v", record)
		}
		node, err := kubernetes.NewForConfigOrDie(kubelet).CoreV1().Nodes().Get(t.Context(), "n1", metav1.GetOptions{})
		must(t, err)
		if !maps.Equal(node.Labels, map[string]string{"node-restriction.kubernetes.io/pool": "pay"}) || !w.tainted("n1") ||
			!slices.Contains(node.Spec.Taints, corev1.Taint{Key: "pool", Value: "pay", Effect: corev1.TaintEffectNoExecute}) {
			t.Errorf("the Node has %v and %v", node.Labels, node.Spec.Taints)
		}

		testchart.Run(t, w.Cluster, inventory.Role())
		w.until("the identity is Ready", func() bool {
			return meta.IsStatusConditionTrue(w.identity("n1").Status.Conditions, v1alpha1.IdentityReady)
		})
		if w.node("n1").ResourceVersion != node.ResourceVersion {
			t.Errorf("the inventory had to change the Node to %v", w.node("n1"))
		}

		for _, state := range []v1alpha1.ConfigState{v1alpha1.ConfigRebooting, v1alpha1.ConfigFailed} {
			w.report(m, state)
			if w.settle("n1"); !w.tainted("n1") {
				t.Errorf("the taint is lifted in the state %s", state)
			}
		}
		w.report(newMachine(t, "n1"), v1alpha1.ConfigApplied)
		if w.settle("n1"); !w.tainted("n1") {
			t.Error("the taint is lifted on another key's report")
		}
		w.run(m)
		if taints := w.node("n1").Spec.Taints; !slices.ContainsFunc(taints, func(taint corev1.Taint) bool { return taint.Key == "pool" }) {
			t.Errorf("the taints are %v", taints)
		}
		if now := first.read(); now.ResourceVersion != first.ResourceVersion {
			t.Errorf("the challenge was written again: %+v", now.Status.Conditions)
		}
		w.send(newMachine(t, "n1").serving(kubelet, "n1", home)).granted()
	})
}

func TestPrecreatedNodeIsTainted(t *testing.T) {
	w := newWorld(t)
	w.start()
	must(t, w.admin.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{"kept": "1"}}}))
	w.patchStatus(w.node("n1"), `{"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusNeverUpdated"}]}`)
	w.relay(w.identify("n1", byAddress), "").granted()
	if !w.tainted("n1") || w.node("n1").Labels["kept"] != "1" || w.identity("n1").Status.Enrollment.Method != v1alpha1.MethodAddress {
		t.Errorf("the Node is %v, and the record %+v", w.node("n1"), w.identity("n1").Status.Enrollment)
	}
}

func TestNodeWithAKubeletTakesNoMachine(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.Node(t, "n1")
	waiting := w.relay(w.identify("n1", byAddress), "").waits(enroll.ReasonNodeExists, "nodemoat reprovision n1")
	w.wantEnrolled("n1")
	w.reset("n1")
	waiting.granted()
}

func TestRelayIsBelievedOnlyWithTheVerb(t *testing.T) {
	w := newWorld(t)
	w.start()
	m := w.identify("n1", byAddress)
	w.send(m.relayed(w.token, "")).waits(ReasonUnknownRequester, "verb relay")
	w.send(m.relayed(w.Kubelet(t, "n1"), "")).waits(ReasonNodeNotFound)
	w.send(m.request(w.server)).waits(ReasonUnknownRequester)
	late := w.send(m.relayed(w.User(t, "late-server"), "")).waits(ReasonUnknownRequester, "late-server")
	w.wantEnrolled("n1")
	w.bind("relay", "User", "late-server")
	late.granted()
}

// The controller manager approves whatever an administrator asks for.
func TestRelayByAnAdministratorIsJudgedAllTheSame(t *testing.T) {
	w := newWorld(t)
	m, impostor := w.identify("n1", external), newMachine(t, "n1")
	refused, asked := w.send(impostor.relayed(w.Config, "lies")), w.send(m.relayed(w.Config, ""))
	refused.issued()
	asked.issued()
	stop := w.start()
	refused.await(enroll.ConditionWaiting, corev1.ConditionTrue, ReasonEvidenceRefused, "lies")
	asked.await(enroll.ConditionChallenged, corev1.ConditionTrue, "EXTERNAL")
	w.wantEnrolled("n1")

	stop()
	proof := w.send(m.relayed(w.Config, "I am vm-1"))
	proof.issued()
	w.start()
	proof.await(enroll.ConditionWaiting, corev1.ConditionFalse, ReasonApproved).recorded()
	asked.recorded()
	if !w.tainted("n1") || enroll.Holds(w.identity("n1"), impostor.digest) {
		t.Errorf("the Node has %v, and the record is %+v", w.node("n1").Spec.Taints, w.identity("n1").Status.Enrollment)
	}
	w.reset("n1")
	w.settle("n1")
	w.wantEnrolled("n1")
}

func TestUnprovenRequestsNeitherBlockNorDisplace(t *testing.T) {
	w := newWorld(t)
	w.start()
	m := w.identify("n1", external)
	var refused ticket
	for range 2 * maxPerRequester {
		w.relay(newMachine(t, "n1"), "")
		w.send(newMachine(t, "n1").request(w.token))
		refused = w.relay(newMachine(t, "n1"), "lies\x1b[2J")
	}
	refused.waits(ReasonEvidenceRefused, home, `lies\x1b[2J`)
	w.relay(m, "I am vm-1").granted()
	w.relay(newMachine(t, "n1"), "I am vm-2").waits(enroll.ReasonAlreadyEnrolled, "nodemoat reprovision n1")
	w.wantEnrolled("n1", m)
	if events := w.events("n1", ReasonEvidenceRefused); len(events) != 1 || events[0].Series != nil || events[0].Type != corev1.EventTypeWarning {
		t.Errorf("%d refusals gave the Events %v", 2*maxPerRequester, events)
	}
}

func TestSlowAttestorStallsNoOne(t *testing.T) {
	w := newWorld(t)
	var held atomic.Int32
	release := make(chan struct{})
	testchart.Run(t, w.Cluster, Role(Options{Verifiers: []attest.Verifier{attestor{"external", func(ctx context.Context, claim attest.Claim) (attest.Verdict, error) {
		if strings.Contains(string(claim.Evidence), "slow") {
			held.Add(1)
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return obey(ctx, claim)
	}}}}))
	var slow []ticket
	for i := range workers + 2 {
		slow = append(slow, w.relay(w.identify(fmt.Sprint("n", i), external), fmt.Sprint("I am slow-", i)))
	}
	w.until("all are with the attestor", func() bool { return int(held.Load()) >= len(slow) })
	quick := newMachine(t, "n0")
	w.relay(quick, "I am quick").granted()
	w.relay(w.identify("other", external), "I am other").granted()
	slow[1].untouched()
	close(release)
	slow[1].granted()
	slow[0].waits(enroll.ReasonAlreadyEnrolled)
	w.wantEnrolled("n0", quick)
}

func TestAttestorFaults(t *testing.T) {
	w := newWorld(t)
	var mended atomic.Bool
	var refusals atomic.Int32
	testchart.Run(t, w.Cluster, Role(Options{Verifiers: []attest.Verifier{attestor{"external", func(ctx context.Context, claim attest.Claim) (attest.Verdict, error) {
		switch evidence := string(claim.Evidence); {
		case evidence == "panic":
			panic("index out of range")
		case evidence == "nothing":
			refusals.Add(1)
			return attest.Verdict{}, nil
		case !mended.Load():
			return attest.Verdict{Subject: "beside an error"}, errors.New("the hook is away")
		}
		return obey(ctx, claim)
	}}}}))
	w.relay(w.identify("n2", tpm), "I am vm-2").waits(ReasonAttestorNotConfigured, "tpm")
	m := w.identify("n1", external)
	w.relay(m, "panic").waits(ReasonEvidenceRefused, "index out of range")
	w.relay(m, "nothing").waits(ReasonEvidenceRefused, "no proof")
	honest := w.relay(m, "I am vm-1").waits(ReasonAttestorUnavailable, "the hook is away")
	w.wantEnrolled("n1")
	mended.Store(true)
	if honest.granted(); refusals.Load() != 1 {
		t.Errorf("the attestor saw one request %d times", refusals.Load())
	}
}

func TestRefusedEvidenceIsJudgedAgainWhenTheIdentityChanges(t *testing.T) {
	w := newWorld(t)
	testchart.Run(t, w.Cluster, Role(Options{Verifiers: []attest.Verifier{attestor{"tpm", func(_ context.Context, claim attest.Claim) (attest.Verdict, error) {
		if pinned := claim.Identity.Spec.Attestation.TPM.EndorsementKeySHA256; pinned == string(claim.Evidence) {
			return attest.Verdict{Subject: pinned}, nil
		}
		return attest.Verdict{Refusal: "another endorsement key"}, nil
	}}}}))
	actual := strings.Repeat("b", 64)
	waiting := w.relay(w.identify("n1", tpm), actual).waits(ReasonEvidenceRefused, "another endorsement key")
	w.identify("n1", strings.Replace(tpm, strings.Repeat("a", 64), actual, 1))
	waiting.granted()
}

func TestRequestFromAnAddressThatIsListedNoMore(t *testing.T) {
	w := newWorld(t)
	waiting := w.relay(w.identify("n1", byAddress), "")
	w.identify("n1", "addresses: [{type: InternalIP, address: 192.0.2.8}]")
	w.start()
	waiting.waits(ReasonUnlistedAddress, home)
	// A token identifies a machine from any address.
	w.relay(w.identify("n2", "tokens: [{sha256: "+strings.Repeat("c", 64)+"}]"), "").granted()
}

func TestQuarantineStopsEveryApproval(t *testing.T) {
	w := newWorld(t)
	stop := w.start()
	joined := w.identify("joined", external)
	kubelet := w.relay(joined, "I am vm-1").recorded()
	// The quarantine's own policy keeps a kubelet from asking, so the requests come first.
	stop()
	requests := []ticket{
		w.relay(joined, "I am vm-1"),
		w.send(newMachine(t, "joined").request(kubelet)),
		w.send(newMachine(t, "joined").serving(kubelet, "joined")),
		w.relay(w.identify("relayed", external), "I am vm-2"),
		w.send(w.identify("stock", "{}").request(w.token)),
	}
	lifts := []func(){w.quarantine("joined"), w.quarantine("relayed"), w.quarantine("stock")}
	w.start()
	for _, request := range requests {
		request.waits(enroll.ReasonQuarantined, "--lift")
	}
	w.wantEnrolled("relayed")
	w.wantEnrolled("stock")
	for _, lift := range lifts {
		lift()
	}
	for _, request := range requests {
		request.granted()
	}
}
