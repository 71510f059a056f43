package enroll_test

import (
	"bytes"
	"encoding/pem"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
)

func identity(enrollment *v1alpha1.Enrollment, attestation *v1alpha1.Attestation) *v1alpha1.NodeIdentity {
	return &v1alpha1.NodeIdentity{
		ObjectMeta: metav1.ObjectMeta{Name: "worker-7"},
		Spec:       v1alpha1.NodeIdentitySpec{Attestation: attestation},
		Status:     v1alpha1.NodeIdentityStatus{Enrollment: enrollment},
	}
}

func node(status corev1.ConditionStatus, reason string) *corev1.Node {
	return &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, Reason: reason}}}}
}

func TestVacancy(t *testing.T) {
	fresh := identity(nil, nil)
	byTPM := &v1alpha1.Enrollment{KeySHA256: "first", Method: v1alpha1.AttestorTPM, Credentials: []v1alpha1.Credential{{KeySHA256: "renewed"}}}
	byAddress := &v1alpha1.Enrollment{KeySHA256: "first", Method: v1alpha1.MethodAddress}
	rejoin := &v1alpha1.Attestation{TPM: &v1alpha1.TPMAttestation{Rejoin: true}}
	versionOnly := &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v1.34.3"}}}
	for name, c := range map[string]struct {
		standing enroll.Standing
		key      v1alpha1.SHA256
		refusal  string
	}{
		"no Node":                      {enroll.Standing{Identity: fresh}, "", ""},
		"a Node made in advance":       {enroll.Standing{Identity: fresh, Node: &corev1.Node{}}, "", ""},
		"a Node that was always quiet": {enroll.Standing{Identity: fresh, Node: node(corev1.ConditionUnknown, "NodeStatusNeverUpdated")}, "", ""},
		"a Ready Node":                 {enroll.Standing{Identity: fresh, Node: node(corev1.ConditionTrue, "KubeletReady")}, "", enroll.ReasonNodeExists},
		"a Node that fell silent":      {enroll.Standing{Identity: fresh, Node: node(corev1.ConditionUnknown, "NodeStatusUnknown")}, "", enroll.ReasonNodeExists},
		"a Node with no conditions":    {enroll.Standing{Identity: fresh, Node: versionOnly}, "", enroll.ReasonNodeExists},
		"quarantined":                  {enroll.Standing{Identity: fresh, Quarantined: true}, "", enroll.ReasonQuarantined},
		"quarantined, with its key":    {enroll.Standing{Identity: identity(byTPM, rejoin), Quarantined: true}, "first", enroll.ReasonQuarantined},
		"enrolled, no key":             {enroll.Standing{Identity: identity(byTPM, nil)}, "", enroll.ReasonAlreadyEnrolled},
		"enrolled, another key":        {enroll.Standing{Identity: identity(byTPM, nil)}, "other", enroll.ReasonAlreadyEnrolled},
		"enrolled, its key":            {enroll.Standing{Identity: identity(byTPM, nil), Node: versionOnly}, "first", ""},
		"rejoining":                    {enroll.Standing{Identity: identity(byTPM, rejoin), Node: versionOnly}, "other", ""},
		"rejoining where no TPM did":   {enroll.Standing{Identity: identity(byAddress, rejoin)}, "other", enroll.ReasonAlreadyEnrolled},
	} {
		got := c.standing.Vacancy(c.key)
		if got.Open != (c.refusal == "") || got.Reason != c.refusal || !got.Open && !strings.Contains(got.Message, "run: nodemoat ") {
			t.Errorf("%s: got %+v, want the refusal %q", name, got, c.refusal)
		}
	}
}

func TestHoldsAndConfigApplied(t *testing.T) {
	enrolled := identity(&v1alpha1.Enrollment{KeySHA256: "first", Credentials: []v1alpha1.Credential{{KeySHA256: "renewed"}}}, nil)
	for key, want := range map[v1alpha1.SHA256]bool{"first": true, "renewed": true, "other": false, "": false} {
		if got := enroll.Holds(enrolled, key); got != want || enroll.Holds(identity(nil, nil), key) {
			t.Errorf("key %q: got %t", key, got)
		}
	}
	for report, want := range map[*v1alpha1.ConfigReport]bool{
		nil: false,
		{KeySHA256: "first", State: v1alpha1.ConfigApplied}:   true,
		{KeySHA256: "first", State: v1alpha1.ConfigRebooting}: false,
		{KeySHA256: "earlier", State: v1alpha1.ConfigApplied}: false,
	} {
		if enrolled.Status.Config = report; enroll.ConfigApplied(enrolled) != want {
			t.Errorf("%+v: want %t", report, want)
		}
	}
}

// A machine chooses the request's bytes and the evidence, and must not be able to choose the address.
func FuzzRelay(f *testing.F) {
	forged := pem.EncodeToMemory(&pem.Block{Type: "NODEMOAT RELAY", Bytes: []byte(`{"address": "192.0.2.66"}`)})
	f.Add([]byte("request"), []byte("evidence"))
	f.Add(forged, forged)
	f.Fuzz(func(t *testing.T, request, evidence []byte) {
		_, _ = enroll.RelayOf(request)
		encoded, err := enroll.Relay{Address: "192.0.2.7", Evidence: evidence}.Encode(request)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := enroll.RelayOf(encoded); err != nil || got == nil || got.Address != "192.0.2.7" || !bytes.Equal(got.Evidence, evidence) {
			t.Errorf("got %+v, %v", got, err)
		}
		if got, err := enroll.RelayOf(append(encoded, forged...)); err == nil {
			t.Errorf("with a second block, got %+v", got)
		}
	})
}
