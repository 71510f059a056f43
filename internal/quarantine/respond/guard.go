package respond

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/internal/prose"
	"nodemoat/internal/quarantine"
)

// MaxPercent is the share of the Nodes that may be quarantined without force. One always may.
const MaxPercent = 20

// Failure is an outcome, where any other error means that the work could not be done.
type Failure string

func (f Failure) Error() string { return string(f) }

func failure(format string, args ...any) error { return Failure(fmt.Sprintf(format, args...)) }

func hasControlPlaneLabel(labels map[string]string) bool {
	_, current := labels["node-role.kubernetes.io/control-plane"]
	_, legacy := labels["node-role.kubernetes.io/master"]
	return current || legacy
}

// isControlPlane also knows a Node whose labels were taken, and not yet given back.
func isControlPlane(node *corev1.Node) bool {
	return hasControlPlaneLabel(node.Labels) || hasControlPlaneLabel(quarantine.TakenLabels(node))
}

// guard refuses a quarantine that looks like a mistake. Others are the names that have one already.
func guard(target *corev1.Node, nodes []metav1.PartialObjectMetadata, others []string) error {
	cutOff, sparePlanes := 1, 0
	for _, node := range nodes {
		// Until the controller acts, a quarantined Node still has its role's label.
		if slices.Contains(others, node.Name) {
			cutOff++
		} else if node.Name != target.Name && hasControlPlaneLabel(node.Labels) {
			sparePlanes++
		}
	}
	if isControlPlane(target) && sparePlanes == 0 {
		return failure("%s is the last control-plane node that is not quarantined; add --force to go on", target.Name)
	}
	if cutOff > max(1, len(nodes)*MaxPercent/100) {
		return failure("that would quarantine %d of %s, which is more than %d%%; add --force to go on", cutOff, prose.Count(len(nodes), "node"), MaxPercent)
	}
	return nil
}

// noSuchNode is a whole sentence or two.
func noSuchNode(name string, nodes []metav1.PartialObjectMetadata) error {
	hint := ""
	if len(nodes) > 0 {
		distance := func(node metav1.PartialObjectMetadata) int {
			// A short host name is nearest to its full one.
			if len(node.Name) > len(name) && node.Name[:len(name)+1] == name+"." {
				return 0
			}
			return levenshtein.ComputeDistance(name, node.Name)
		}
		nearest := slices.MinFunc(nodes, func(a, b metav1.PartialObjectMetadata) int { return cmp.Compare(distance(a), distance(b)) })
		if distance(nearest) <= max(2, len(name)/3) {
			hint = " Did you mean " + nearest.Name + "?"
		}
	}
	return fmt.Errorf("no Node is named %s.%s", name, hint)
}
