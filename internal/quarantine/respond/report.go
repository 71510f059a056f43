package respond

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
	"nodemoat/internal/quarantine"
	"nodemoat/internal/quarantine/exposure"
)

// Report is the incident report, with what was done or would be.
type Report struct {
	exposure.Report
	DryRun      bool               `json:"dryRun"`
	PodAction   v1alpha1.PodAction `json:"podAction"`
	TakenLabels map[string]string  `json:"takenLabels,omitempty"`
	// RemainingPods is nil until the controller has looked.
	RemainingPods *int32                    `json:"remainingPods,omitempty"`
	Pods          []v1alpha1.QuarantinedPod `json:"pods,omitempty"`
	// Devices is set by a dry run. Otherwise there is a condition.
	Devices string `json:"devices,omitempty"`
}

// report makes a record of its own where the controller has made none.
func (r *Responder) report(ctx context.Context, q *v1alpha1.Quarantine, cautions []string) *Report {
	status := &q.Status
	if status.Exposure == nil {
		var err error
		if status.Exposure, err = exposure.Record(ctx, r.config, exposure.Options{Node: r.Node, Namespace: r.Namespace, Now: r.Now()}); err != nil {
			cautions = append(cautions, "Could not find out what the node can read: "+err.Error())
		} else {
			cautions = append(cautions, "This report was made just now, with your rights, and is stored nowhere.")
		}
	}
	if status.Exposure != nil {
		if sharper, err := exposure.Sharpen(ctx, r.config, r.Node, status.Exposure); err == nil {
			status.Exposure = sharper
		}
	}
	report := &Report{Report: exposure.NewReport(q), PodAction: q.Spec.Pods, TakenLabels: status.TakenLabels, RemainingPods: status.RemainingPods, Pods: status.Pods}
	report.Warnings = append(cautions, report.Warnings...)
	return report
}

// WriteJSON writes it for programs.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteText writes it for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	if r.DryRun {
		fmt.Fprintf(out, "Dry run: nothing was changed. A quarantine of %s would:\n", r.Node)
		fmt.Fprintln(out, "  refuse every write by its kubelet and by tokens bound to it, and every new pod")
		fmt.Fprintf(out, "  taint its Node with %s:NoSchedule\n", v1alpha1.QuarantineTaint)
		fmt.Fprintf(out, "  treat its %s as %s says\n", prose.Count(len(r.Pods), "pod"), r.PodAction)
		fmt.Fprintf(out, "\nDevices\n  %s\n", prose.Printable(r.Devices))
		r.writeEffects(out, "Labels that it would take", "What would become of the pods")
		fmt.Fprintln(out)
	}
	if err := r.Report.WriteText(out); err != nil {
		return err
	}
	if !r.DryRun {
		r.writeEffects(out, "Labels taken from the Node", "Pods that remain, and whose Secrets the node can still read")
	}
	return out.Flush()
}

func (r *Report) writeEffects(out io.Writer, labelsTitle, podsTitle string) {
	if len(r.TakenLabels) > 0 {
		fmt.Fprintf(out, "\n%s\n", labelsTitle)
	}
	for _, label := range quarantine.Pairs(r.TakenLabels) {
		fmt.Fprintf(out, "  %s\n", prose.Printable(label))
	}
	if len(r.Pods) > 0 {
		fmt.Fprintf(out, "\n%s\n", podsTitle)
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		for _, pod := range r.Pods {
			fmt.Fprintf(table, "  %s\t%s\n", prose.Printable(pod.Namespace+"/"+pod.Name), prose.Printable(strings.TrimSpace(string(pod.State)+"  "+pod.Message)))
		}
		_ = table.Flush()
	}
	if r.RemainingPods != nil && int(*r.RemainingPods) > len(r.Pods) {
		fmt.Fprintf(out, "  and %d more\n", int(*r.RemainingPods)-len(r.Pods))
	}
}
