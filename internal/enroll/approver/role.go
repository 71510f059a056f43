// Package approver judges kubelets' certificate requests against the inventory.
package approver

import (
	"context"

	"nodemoat/internal/controller"
	"nodemoat/internal/enroll/attest"
)

// Options say what the approver trusts.
type Options struct {
	Verifiers []attest.Verifier
}

// Role is the controller's approver role.
func Role(Options) controller.Role {
	return controller.Role{
		Name:    "approver",
		Summary: "approves kubelets' certificates for the machines in the inventory",
		Setup:   func(context.Context, *controller.Manager) error { return nil },
	}
}
