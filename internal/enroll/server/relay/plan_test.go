package relay

import (
	"flag"
	"testing"
	"time"

	"pgregory.net/rapid"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/approver"
)

func TestPlan(t *testing.T) {
	now := time.Now()
	slot := func(key, relay v1alpha1.SHA256, state State, age time.Duration) *Slot {
		return &Slot{key: key, relay: relay, State: state, Since: now.Add(-age)}
	}
	other := func(state State, age time.Duration) *Slot { return slot("other", "same", state, age) }
	expired, outdated := slot("own", "same", Approved, 0), slot("own", "same", Denied, 0)
	expired.notAfter, outdated.reason = now.Add(-time.Second), approver.ReasonOutdated
	type slots = [Slots]*Slot
	for name, c := range map[string]struct {
		slots    slots
		enrolled v1alpha1.SHA256
		action   action
		slot     int
	}{
		"an empty slot before another's":  {slots{other(Denied, time.Hour)}, "", fill, 1},
		"a denied one goes first":         {slots{other(Challenged, 9), other(Waiting, 9), other(Denied, 0)}, "", fill, 2},
		"then the oldest":                 {slots{other(Challenged, 1), other(Challenged, 2), other(Unjudged, time.Hour)}, "", fill, 1},
		"none that may yet succeed":       {slots{other(Unjudged, 0), other(Approved, 0), other(Unjudged, hold-1)}, "", queue, 0},
		"but not for ever":                {slots{other(Unjudged, 0), other(Approved, hold), other(Unjudged, 0)}, "", fill, 1},
		"nor one of the recorded key":     {slots{other(Waiting, 0), other(Waiting, 0), other(Waiting, 0)}, "other", queue, 0},
		"a poll while no one judges":      {slots{1: slot("own", "same", Unjudged, time.Hour)}, "", follow, 1},
		"a poll while it waits":           {slots{1: slot("own", "same", Waiting, time.Hour)}, "", follow, 1},
		"a poll for a challenge":          {slots{1: slot("own", "same", Challenged, time.Hour)}, "", follow, 1},
		"an answer to a challenge":        {slots{1: slot("own", "old", Challenged, 0)}, "", fill, 1},
		"new evidence at each poll":       {slots{1: slot("own", "old", Waiting, patience-1)}, "", follow, 1},
		"new evidence after a while":      {slots{1: slot("own", "old", Waiting, patience)}, "", fill, 1},
		"new evidence before the verdict": {slots{1: slot("own", "old", Unjudged, patience)}, "", follow, 1},
		"a fresh denial":                  {slots{1: slot("own", "same", Denied, patience)}, "", follow, 1},
		"an old denial":                   {slots{1: slot("own", "same", Denied, hold)}, "", fill, 1},
		"a denial for its age":            {slots{1: outdated}, "", fill, 1},
		"its certificate":                 {slots{slot("own", "old", Challenged, 0), slot("own", "old", Approved, time.Hour)}, "own", follow, 1},
		"a certificate that is withheld":  {slots{1: slot("own", "same", Approved, hold)}, "", fill, 1},
		"a certificate that has expired":  {slots{1: expired}, "own", fill, 1},
	} {
		if action, slot := plan(c.slots, claim{key: "own", relay: "same", enrolled: c.enrolled}, now); action != c.action || slot != c.slot {
			t.Errorf("%s: got action %d on slot %d, want %d on %d", name, action, slot, c.action, c.slot)
		}
	}
}

func TestTheUnprovenNeitherBlockNorDisplace(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	now := time.Now()
	rapid.Check(t, func(t *rapid.T) {
		c := claim{key: "own", relay: "same"}
		var slots [Slots]*Slot
		var open, promising [Slots]bool
		for i := range slots {
			if c.barred[i] = rapid.IntRange(0, 4).Draw(t, "barred") == 0; rapid.IntRange(0, 4).Draw(t, "filled") > 0 {
				age := time.Duration(rapid.Int64Range(0, int64(hold-1)).Draw(t, "age"))
				slots[i] = &Slot{key: "other", State: State(rapid.IntRange(0, int(Approved)).Draw(t, "state")), Since: now.Add(-age)}
				promising[i] = slots[i].State == Unjudged || slots[i].State == Approved
			}
			open[i] = !c.barred[i] && !promising[i]
		}
		if action, i := plan(slots, c, now); action == follow || action == fill && !open[i] || action == queue && open != [Slots]bool{} {
			t.Fatalf("got action %d on slot %d, where %v are open", action, i, open)
		}
	})
}

func TestNamesAreUnambiguous(t *testing.T) {
	for _, node := range []string{"a", "a-0", "a-1-2", "nodemoat-relay-a"} {
		for slot := range Slots {
			if gotNode, gotSlot, ok := parseName(Name(node, slot)); !ok || gotNode != node || gotSlot != slot {
				t.Errorf("%s is read as slot %d of %q", Name(node, slot), gotSlot, gotNode)
			}
		}
	}
	for _, name := range []string{"csr-0", "nodemoat-relay-a", "nodemoat-relay-a-01", Name("a", Slots)} {
		if _, _, ok := parseName(name); ok {
			t.Errorf("%s is read as a slot", name)
		}
	}
}
