package devices

import (
	"fmt"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

// The reasons of the condition DevicesTainted.
const (
	reasonTainted    = "Tainted"
	reasonNoDevices  = "NoDevices"
	reasonUncovered  = "Uncovered"
	reasonFeatureOff = "FeatureOff"
	reasonFailed     = "Failed"
	reasonReading    = "Reading"
)

const (
	featureOff = "The API server does not serve DeviceTaintRules, so no device is tainted. The rest of the quarantine does not need them."
	// named is how many targets a sentence names.
	named = 3
)

func condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: v1alpha1.QuarantineDevicesTainted, Status: status, Reason: reason, Message: message}
}

func (p plan) condition() metav1.Condition {
	switch message := p.describe("Tainted"); {
	case len(p.uncovered) > 0:
		return condition(metav1.ConditionFalse, reasonUncovered, message)
	case len(p.taints) == 0:
		return condition(metav1.ConditionTrue, reasonNoDevices, message)
	default:
		return condition(metav1.ConditionTrue, reasonTainted, message)
	}
}

func (p plan) describe(verb string) string {
	var sentences, held, gaps []string
	for _, effect := range []resourcev1.DeviceTaintEffect{resourcev1.DeviceTaintEffectNoExecute, resourcev1.DeviceTaintEffectNoSchedule} {
		var targets []string
		for _, t := range p.taints {
			if t.effect != effect {
				continue
			}
			targets = append(targets, t.target.String())
			if t.heldFor != "" {
				held = append(held, t.heldFor)
			}
		}
		if len(targets) > 0 {
			sentences = append(sentences, fmt.Sprintf("%s with %s: %s.", verb, effect, prose.Some(targets, named)))
		}
	}
	if len(held) > 0 {
		sentences = append(sentences, fmt.Sprintf("NoExecute ignores disruption budgets, so it waits for the eviction of %s.", prose.Some(held, named)))
	}
	for _, g := range p.uncovered {
		gaps = append(gaps, fmt.Sprintf("%s (%s)", g.target, g.why))
	}
	if len(gaps) > 0 {
		sentences = append(sentences, fmt.Sprintf("Uncovered: %s.", prose.Some(gaps, named)))
	}
	if len(sentences) == 0 {
		return "No ResourceSlice gives the node a device."
	}
	return prose.Printable(strings.Join(sentences, " "))
}
