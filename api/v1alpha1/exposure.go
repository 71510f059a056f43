package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Exposure is what whoever is root on a node could read.
type Exposure struct {
	Time metav1.Time `json:"time"`
}
