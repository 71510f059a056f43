package exposure

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
)

const schemaVersion = 1

const (
	openWatches = "A watch that the node opened earlier keeps delivering new values, even after it has lost access. " +
		"Rotate under new names, or only after old watches have ended: restarting every API server ends them."
	limits = "Pods that had left the node are not counted, nor ConfigMaps, volumes' contents or cloud credentials. " +
		"Reach is what RBAC allows; admission may have refused some writes."
)

// Report is the incident report.
type Report struct {
	SchemaVersion int                `json:"schemaVersion"`
	Node          string             `json:"node"`
	Reason        string             `json:"reason,omitempty"`
	Conditions    []metav1.Condition `json:"conditions,omitempty"`
	// Exposure is null until it has been recorded.
	Exposure *v1alpha1.Exposure `json:"exposure"`
	Warnings []string           `json:"warnings"`
}

// NewReport reports a Quarantine's status.
func NewReport(q *v1alpha1.Quarantine) Report {
	return Report{
		SchemaVersion: schemaVersion, Node: q.Name, Reason: q.Spec.Reason,
		Conditions: q.Status.Conditions, Exposure: q.Status.Exposure, Warnings: []string{openWatches, limits},
	}
}
