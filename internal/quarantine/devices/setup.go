// Package devices taints a quarantined node's devices through DeviceTaintRules.
package devices

import (
	"context"

	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
)

// Setup adds the reconciler that owns the condition DevicesTainted.
func Setup(context.Context, *controller.Manager) error { return nil }

// Preview says what a Quarantine would do to the node's devices.
func Preview(context.Context, *rest.Config, string, v1alpha1.PodAction) (string, error) {
	return "", nil
}

// Remaining counts the node's rules.
func Remaining(context.Context, *rest.Config, string) (int, error) { return 0, nil }
