// Package apply writes the files, directories, links and units of an Ignition config
// as Ignition does, but on a running machine and any number of times.
//
// It works on a model of the tree. There it takes back what earlier runs wrote and
// follows Ignition's steps; only the difference from the real tree is then written.
package apply

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodemoat/internal/enroll/machine/rootfs"
	"nodemoat/internal/enroll/nodeconfig"
	"nodemoat/internal/prose"
)

// Result is what a run did. It includes what earlier runs did and never got to
// activate. Its lists are sorted, and the links in its paths resolved.
type Result struct {
	Changed, Removed []string
	// Kept have left the config but stay: they were edited since, or took the place of another file.
	Kept []string
	// Reload is set if systemd must read its files again.
	Reload bool
	// Enable and Disable are units for systemctl, since presets act only on first boot.
	Enable, Disable []string
}

// Apply makes the tree under root match a Bundle's Ignition. If it refuses, it has
// written nothing. Once all is written it calls activate, unless that is nil, to
// tell the running system.
func Apply(root *rootfs.Root, ignition json.RawMessage, activate func(Result) error) (Result, error) {
	result, err := apply(root, ignition, activate)
	if err != nil && prose.Printable(err.Error()) != err.Error() {
		err = errors.New(prose.Printable(err.Error()))
	}
	return result, err
}

func apply(root *rootfs.Root, ignition json.RawMessage, activate func(Result) error) (Result, error) {
	config, err := nodeconfig.ReadBundle(ignition)
	if err != nil {
		return Result{}, fmt.Errorf("reading the config: %w", err)
	}
	past, err := loadRecord(root)
	if err != nil {
		return Result{}, err
	}
	p, err := newPlan(root, config, past)
	if err == nil && past.Version == 0 {
		// The record's parents may be the config's too, so plan again once they are there.
		if err = root.MkdirAll(nodeconfig.StateDirectory, 0o700); err == nil {
			p, err = newPlan(root, config, past)
		}
	}
	if err != nil {
		return Result{}, err
	}
	result := p.result()
	now := record{Version: recordVersion, Written: past.Written, Units: past.Units, Changed: result.Changed, Removed: result.Removed}

	// A directory is claimed only once it has been emptied.
	if err := now.saveAndRun(root, p.removals); err != nil {
		return Result{}, err
	}
	now.Writing = p.writing
	if err := now.saveAndRun(root, slices.Concat(p.writes, p.links, p.widenings)); err != nil {
		return Result{}, err
	}
	now.Written, now.Writing = p.written, nil
	if err := now.save(root); err != nil {
		return Result{}, err
	}
	if activate != nil {
		if err := activate(result); err != nil {
			return result, err
		}
	}
	return result, record{Version: recordVersion, Written: p.written, Units: p.units}.save(root)
}

func (p *plan) result() Result {
	r, past := Result{Kept: p.kept}, p.past
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.touched, past.Changed, past.Removed)))) {
		if p.tree.at(name).after != nil {
			r.Changed = append(r.Changed, name)
		} else {
			r.Removed = append(r.Removed, name)
		}
		r.Reload = r.Reload || strings.Contains(name, "/systemd/")
	}
	for _, unit := range slices.Sorted(maps.Keys(p.units)) {
		enabled := p.units[unit]
		told, known := past.Units[unit]
		switch {
		case known && told == enabled && !slices.ContainsFunc(r.Changed, func(name string) bool { return belongsTo(name, unit) }):
		case enabled:
			r.Enable = append(r.Enable, unit)
		default:
			r.Disable = append(r.Disable, unit)
		}
	}
	return r
}
