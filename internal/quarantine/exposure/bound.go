package exposure

import (
	"encoding/json"
	"slices"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

// MaxBytes is the most JSON that a record takes: a third of what etcd stores in one object.
const MaxBytes = 512 << 10

// Each list has its own share, so that a flood of one kind hides nothing of another.
const (
	secretBytes  = 300 << 10
	accountBytes = 144 << 10
	tokenBytes   = 48 << 10
	unknownBytes = 16 << 10

	maxScopes   = 32
	maxBindings = 4
	maxText     = 512
)

func bound(e *v1alpha1.Exposure) {
	// The node's own accounts go in first: Sharpen can find the others again from them.
	var own, further []v1alpha1.ExposedAccount
	for _, a := range e.Accounts {
		for i := range a.Reach {
			r := &a.Reach[i]
			r.Scopes, r.OmittedScopes = clip(r.Scopes, maxScopes)
			r.Bindings, r.OmittedBindings = clip(r.Bindings, maxBindings)
		}
		if a.Access == v1alpha1.AccessSecret {
			further = append(further, a)
		} else {
			own = append(own, a)
		}
	}
	kept, omitted := fit(slices.Concat(own, further), accountBytes)
	fits := map[string]bool{}
	for _, a := range kept {
		fits[nameOf(a)] = true
	}
	e.Accounts, e.Omitted.Accounts = slices.DeleteFunc(e.Accounts, func(a v1alpha1.ExposedAccount) bool { return !fits[nameOf(a)] }), omitted
	e.Secrets, e.Omitted.Secrets = fit(e.Secrets, secretBytes)
	e.UnboundTokens, e.Omitted.UnboundTokens = fit(e.UnboundTokens, tokenBytes)
	e.Unknowns, _ = clip(e.Unknowns, len(e.Unknowns))
	e.Unknowns, e.Omitted.Unknowns = fit(e.Unknowns, unknownBytes)
}

// clip bounds text too, since RBAC's names have no limit.
func clip(texts []string, limit int) (kept []string, omitted int32) {
	for _, text := range texts[:min(len(texts), limit)] {
		kept = append(kept, prose.Cut(text, maxText))
	}
	return kept, int32(len(texts) - len(kept))
}

// fit keeps, in order, each item for which there is room.
func fit[T any](items []T, room int) (kept []T, omitted int32) {
	for _, item := range items {
		if encoded, err := json.Marshal(item); err == nil && len(encoded) < room {
			kept, room = append(kept, item), room-len(encoded)-len(",")
		}
	}
	return kept, int32(len(items) - len(kept))
}
