package apply

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"k8s.io/utils/ptr"
)

const (
	unitDirectory = "/etc/systemd/system/"
	presetFile    = "/etc/systemd/system-preset/20-ignition.preset"
	maskTarget    = "/dev/null"
)

func (p *plan) addUnits(units []types.Unit) {
	for _, unit := range units {
		for _, dropin := range unit.Dropins {
			if dropin.Contents != nil {
				p.addUnitFile(unitDirectory+unit.Name+".d/"+dropin.Name, *dropin.Contents)
			}
		}
		if contents := ptr.Deref(unit.Contents, ""); contents != "" {
			p.addUnitFile(unitDirectory+unit.Name, contents)
		}
		if at := p.resolve(unitDirectory + unit.Name); ptr.Deref(unit.Mask, false) {
			p.create(at, linkMode, p.vacate(at, new(true))).Target = maskTarget
		} else if unit.Mask != nil && isMask(at.after) {
			at.after = nil
		}
	}
	for _, unit := range units {
		if unit.Enabled == nil {
			continue
		}
		if !*unit.Enabled {
			p.unlinkUnit(unit.Name)
		}
		if p.canSwitch(unit.Name, *unit.Enabled) {
			p.units[unit.Name] = *unit.Enabled
		}
	}
	if lines := presets(units); lines != "" {
		p.appendTo(p.resolve(presetFile), []byte(lines))
	}
}

func isMask(i *item) bool { return i != nil && i.Target == maskTarget }

// addUnitFile replaces a file unasked, as Ignition does for units.
func (p *plan) addUnitFile(name, contents string) {
	at := p.resolve(name)
	if at.after.isDir() {
		p.failf("%s: a directory is there", at.path)
		return
	}
	p.create(at, fileMode, p.vacate(at, new(true))).setContents([]byte(contents))
}

// splitInstance gives "a@.service" and "b" for "a@b.service". Any other unit is its own template.
func splitInstance(unit string) (template, instance string) {
	prefix, rest, found := strings.Cut(unit, "@")
	if !found {
		return unit, ""
	}
	return prefix + "@" + path.Ext(unit), strings.TrimSuffix(rest, path.Ext(unit))
}

// presets has Ignition's lines, in its order.
func presets(units []types.Unit) string {
	lines := map[string]string{}
	for _, unit := range units {
		if unit.Enabled == nil {
			continue
		}
		verb := map[bool]string{true: "enable", false: "disable"}[*unit.Enabled]
		template, instance := splitInstance(unit.Name)
		key := template + "-" + verb
		if lines[key] == "" {
			lines[key] = verb + " " + template
		}
		if strings.Contains(template, "@") {
			lines[key] += " " + instance
		}
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(lines)) {
		fmt.Fprintln(&text, lines[key])
	}
	return text.String()
}

// unitFile finds what systemd would load for a unit.
func (p *plan) unitFile(unit string) *item {
	template, _ := splitInstance(unit)
	for _, name := range []string{unit, template} {
		for _, dir := range []string{unitDirectory, "/usr/local/lib/systemd/system/", "/usr/lib/systemd/system/", "/lib/systemd/system/"} {
			if i := p.resolve(dir + name).after; i != nil {
				return i
			}
		}
	}
	return nil
}

// canSwitch is false where a preset would do nothing, but systemctl would fail. To
// enable a unit that is not there should fail, since its name is probably misspelt.
func (p *plan) canSwitch(unit string, enable bool) bool {
	file := p.unitFile(unit)
	switch {
	case file == nil:
		return enable
	case isMask(file):
		return false
	case enable && strings.HasSuffix(unit, "@"+path.Ext(unit)):
		return strings.Contains(string(p.contents(file)), "DefaultInstance=")
	}
	return true
}

// unlinkUnit removes the links that enable a unit, and its aliases.
func (p *plan) unlinkUnit(unit string) {
	top := p.follow(unitDirectory)
	unlink := func(at *place) bool {
		target := at.after.Target
		if target != "" && (path.Base(target) == unit || at.parent != top && path.Base(at.path) == unit) {
			at.after = nil
		}
		return at.after == nil
	}
	for _, at := range p.list(top) {
		if unlink(at) || !at.after.isDir() || !slices.Contains([]string{".wants", ".requires", ".upholds"}, path.Ext(at.path)) {
			continue
		}
		// systemctl removes a directory that it has emptied. A killed run may have got halfway.
		links := p.list(at)
		emptied := len(links) > 0 || slices.Contains(p.past.Removed, at.path)
		if len(slices.DeleteFunc(links, unlink)) == 0 && emptied {
			at.after = nil
		}
	}
}

// forgetUnits removes the links to each unit that has gone with its file.
func (p *plan) forgetUnits() {
	top := p.follow(unitDirectory)
	for name, c := range p.past.Written {
		if unit := path.Base(name); path.Dir(name) == top.path && c.Type == kindOf(fileMode) && p.unitFile(unit) == nil {
			p.unlinkUnit(unit)
		}
	}
}

// belongsTo reports whether a path is a unit's file or drop-in, or its template's.
func belongsTo(name, unit string) bool {
	template, _ := splitInstance(unit)
	file, dir := path.Base(name), path.Base(path.Dir(name))
	return file == unit || file == template || dir == unit+".d" || dir == template+".d"
}
