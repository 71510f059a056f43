package machine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/machine/apply"
	"nodemoat/internal/prose"
)

// RebootPolicy says when a config that asks for a reboot gets one.
type RebootPolicy string

const (
	// RebootJoining spares a node that may be serving pods, which no one has drained.
	RebootJoining RebootPolicy = "joining"
	// RebootAlways is for an operator who has drained the node.
	RebootAlways RebootPolicy = "always"
	// RebootNever leaves even a new machine for someone else to reboot.
	RebootNever RebootPolicy = "never"
)

// rebootSentinel is what kured and Debian's tools watch.
const rebootSentinel = "/run/reboot-required"

// fetchBundle also gives the credential that the server took.
func (r *run) fetchBundle(ctx context.Context) (*enroll.Bundle, *credential, error) {
	for _, held := range r.credentials() {
		if r.server.answered && !held.validAt(r.server.now()) {
			continue
		}
		bundle := &enroll.Bundle{}
		if err := r.call(ctx, held, http.MethodGet, enroll.BundlePath(held.node()), nil, bundle); errors.Is(err, errRefused) {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		if err := checkCluster(bundle.Cluster); err != nil {
			return nil, nil, delayError{fmt.Errorf("the join server's answer is of no use: %w", err)}
		}
		r.node, r.vacated, r.state.Cluster = held.node(), false, bundle.Cluster
		return bundle, held, nil
	}
	return nil, nil, delayError{fmt.Errorf("there is no config: %w", errRefused)}
}

func (r *run) configure(ctx context.Context, holder *credential, bundle *enroll.Bundle) error {
	due, err := r.applyBundle(ctx, bundle)
	// However long that took, there is time to report it.
	if !r.configured {
		r.configured, r.giveUp = true, time.Now().Add(r.JoinedTimeout)
	}
	report := enroll.Report{Digest: bundle.Digest, State: v1alpha1.ConfigApplied}
	tell := func(state v1alpha1.ConfigState, message string) {
		report.State, report.Message = state, prose.Clip(message)
		r.tell(ctx, holder, http.MethodPut, enroll.ReportPath(r.node), report)
	}
	switch {
	case err != nil:
		tell(v1alpha1.ConfigFailed, err.Error())
		return UnfinishedError{fmt.Errorf("applying the config of %s: %w", r.node, err)}
	case len(due) > 0 && r.mayReboot():
		tell(v1alpha1.ConfigRebooting, "rebooting for "+prose.List(due))
		if err := r.command(ctx, r.System.Reboot); err != nil {
			tell(v1alpha1.ConfigFailed, err.Error())
			return err
		}
		return UnfinishedError{fmt.Errorf("rebooting for %s; the next run finishes", prose.List(due))}
	case len(due) > 0:
		message := fmt.Sprintf("%s needs a reboot for %s, and will not reboot itself", r.node, prose.List(due))
		tell(v1alpha1.ConfigRebooting, message)
		if r.state.Phase == phaseEnrolled {
			return UnfinishedError{errors.New(message + "; the run after the reboot finishes")}
		}
		r.Say("%s: drain it first.", message)
		return r.write(rebootSentinel, []byte("nodemoat\n"), 0o644)
	}
	if err := r.call(ctx, holder, http.MethodPut, enroll.ReportPath(r.node), report, nil); err != nil {
		return fmt.Errorf("the report is not taken: %w", err)
	}
	r.state.Phase = phaseJoined
	if err := r.save(); err != nil {
		return err
	}
	r.Say("%s has joined, and its config is up to date.", r.node)
	return nil
}

func (r *run) mayReboot() bool {
	return len(r.System.Reboot) > 0 && (r.Reboot == RebootAlways || r.Reboot == RebootJoining && r.state.Phase == phaseEnrolled)
}

// applyBundle gives the configs that wait for a reboot.
func (r *run) applyBundle(ctx context.Context, bundle *enroll.Bundle) (due []string, err error) {
	if err := r.write(nodeFile, []byte("NODEMOAT_NODE="+r.node+"\n"), 0o644); err != nil {
		return nil, err
	}
	// The unit that would not start may have left the config.
	if failed := r.state.StartFailed; failed != "" && failed != bundle.Digest {
		r.state.Start, r.state.StartFailed = nil, ""
	}
	result, err := apply.Apply(r.root, bundle.Ignition, func(result apply.Result) error { return r.activate(ctx, result) })
	if err != nil {
		return nil, err
	}
	for _, file := range result.Changed {
		r.Say("Wrote %s.", file)
	}
	for _, file := range result.Removed {
		r.Say("Removed %s, which is in no config now.", file)
	}
	for _, file := range result.Kept {
		r.Say("Kept %s, which is in no config now.", file)
	}
	if due, err = r.recordReboots(bundle); err != nil {
		return nil, err
	}
	if len(due) > 0 && (r.mayReboot() || r.state.Phase == phaseEnrolled) {
		// The next boot starts the units.
		r.state.Start = nil
		return due, r.save()
	}
	// From here on there may be pods.
	if r.state.Phase == phaseEnrolled {
		r.state.Phase = phaseConfigured
	}
	if err := r.writeKubeconfig(); err != nil {
		return nil, err
	}
	if err := r.startUnits(ctx, bundle.Digest); err != nil {
		return nil, err
	}
	return due, r.restartKubelet(ctx)
}

// recordReboots notes the boot in which each config was applied. It has had its
// reboot once that boot is over, whoever ended it, and never after a mere kill.
func (r *run) recordReboots(bundle *enroll.Bundle) (due []string, err error) {
	if len(bundle.Reboot) == 0 {
		return nil, nil
	}
	boot, err := r.bootID()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(bundle.Reboot)) {
		digest := bundle.Reboot[name]
		if applied, known := r.state.Reboots[digest]; !known || applied == boot {
			r.state.Reboots[digest] = boot
			due = append(due, name)
		}
	}
	return due, r.save()
}
