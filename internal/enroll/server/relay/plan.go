package relay

import (
	"cmp"
	"slices"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/approver"
)

const (
	// hold is how long a CSR that may yet lead to a certificate keeps its slot
	// against others, and how long a denial stands for the same request.
	hold = time.Minute
	// patience keeps a machine whose evidence differs at each poll from making a CSR at each.
	patience = 15 * time.Second
)

// claim is a request as plan sees it.
type claim struct {
	key, relay v1alpha1.SHA256
	// enrolled is the key that the identity has recorded, if any.
	enrolled v1alpha1.SHA256
	// barred has the slots that could not be written.
	barred [Slots]bool
}

type action int

const (
	// queue until a slot changes.
	queue action = iota
	// follow the CSR that is in the slot.
	follow
	// fill the slot, in place of any CSR that is in it.
	fill
)

// plan finds the slot for a claim. An empty slot is nil.
func plan(slots [Slots]*Slot, c claim, now time.Time) (action, int) {
	var offered []int
	for i, slot := range slots {
		if slot != nil && slot.key == c.key && c.stands(slot, now) {
			return follow, i
		}
		if !c.barred[i] && (slot == nil || slot.key == c.key || c.mayDisplace(slot, now)) {
			offered = append(offered, i)
		}
	}
	if len(offered) == 0 {
		return queue, 0
	}
	return fill, slices.MinFunc(offered, func(i, j int) int {
		order := cmp.Compare(c.rank(slots[i]), c.rank(slots[j]))
		if order == 0 && slots[i] != nil {
			return slots[i].Since.Compare(slots[j].Since)
		}
		return order
	})
}

// stands reports whether an earlier CSR for the same key still speaks for the claim.
func (c claim) stands(own *Slot, now time.Time) bool {
	age, same := now.Sub(own.Since), own.relay == c.relay
	switch own.State {
	case Approved:
		expired := !own.notAfter.IsZero() && now.After(own.notAfter)
		return !expired && (c.enrolled == c.key || age < hold)
	case Challenged:
		return same
	case Waiting:
		return same || age < patience
	case Denied:
		return own.reason != approver.ReasonOutdated && (same && age < hold || age < patience)
	}
	return same || age < hold
}

// mayDisplace relies on challenges being stateless: one can be answered after its CSR is gone.
func (c claim) mayDisplace(other *Slot, now time.Time) bool {
	unproven := other.State != Unjudged && other.State != Approved && (c.enrolled == "" || other.key != c.enrolled)
	return unproven || now.Sub(other.Since) >= hold
}

// rank is lowest for the slot that costs others least.
func (c claim) rank(slot *Slot) State {
	switch {
	case slot == nil:
		return -1
	case slot.key == c.key:
		return -2
	case slot.State == Unjudged:
		return Approved
	}
	return slot.State
}
