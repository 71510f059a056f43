// Package quarantine cuts off a node.
package quarantine

import (
	"context"

	"nodemoat/internal/controller"
)

// Role is the controller's quarantine role.
func Role() controller.Role {
	return controller.Role{
		Name:    "quarantine",
		Summary: "taints each quarantined Node and its devices, and removes its pods",
		Setup:   func(context.Context, *controller.Manager) error { return nil },
	}
}
