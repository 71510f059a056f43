package status

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"nodemoat/internal/prose"
)

// Report is where a machine stands.
type Report struct {
	SchemaVersion int    `json:"schemaVersion"`
	Node          string `json:"node"`
	// Joined is set when every step is done or skipped.
	Joined bool   `json:"joined"`
	Steps  []Step `json:"steps"`
	// Events are the latest, oldest first.
	Events   []Event  `json:"events"`
	Unknowns []string `json:"unknowns"`
}

// Step is one stage of joining.
type Step struct {
	Name    string `json:"name"`
	State   State  `json:"state"`
	Message string `json:"message,omitempty"`
	// Next is what to do about a step that waits or is stuck.
	Next string `json:"next,omitempty"`
}

// State is how a step stands.
type State string

const (
	// Done needs nothing more.
	Done State = "done"
	// Skipped does not apply to this machine.
	Skipped State = "skipped"
	// Waiting has no known obstacle.
	Waiting State = "waiting"
	// Stuck needs someone to act.
	Stuck State = "stuck"
	// Later comes after a step that waits or is stuck.
	Later State = "later"
)

func (s Step) holdsUp() bool { return s.State == Waiting || s.State == Stuck }

// WriteText puts the verdict first, and what to do last.
func (r *Report) WriteText(out io.Writer, now time.Time) error {
	var page bytes.Buffer
	verdict := r.Node + " has joined."
	first := slices.IndexFunc(r.Steps, Step.holdsUp)
	if first >= 0 {
		verdict = fmt.Sprintf("%s is %s at the step %q.", r.Node, r.Steps[first].State, r.Steps[first].Name)
	}
	table := tabwriter.NewWriter(&page, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n\n", verdict)
	for _, step := range r.Steps {
		line := fmt.Sprintf("  %-7s  %-19s  %s", step.State, step.Name, prose.Printable(step.Message))
		fmt.Fprintln(table, strings.TrimRight(line, " "))
	}
	if len(r.Events) > 0 {
		fmt.Fprintln(table, "\nLatest events:")
	}
	for _, event := range r.Events {
		fmt.Fprintf(table, "  %s ago\t%s\t%s\n", duration.HumanDuration(max(0, now.Sub(event.Time))), prose.Printable(event.Reason), prose.Printable(event.Message))
	}
	for _, unknown := range r.Unknowns {
		fmt.Fprintf(table, "\nNot seen: %s\n", prose.Printable(unknown))
	}
	if first >= 0 {
		fmt.Fprintf(table, "\nNext: %s\n", prose.Printable(r.Steps[first].Next))
	}
	// A buffer takes every write.
	_ = table.Flush()
	_, err := out.Write(page.Bytes())
	return err
}
