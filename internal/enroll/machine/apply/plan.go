package apply

import (
	"bytes"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"nodemoat/internal/enroll/machine/rootfs"
	"nodemoat/internal/enroll/nodeconfig"
)

// plan is all that a run will do, worked out with no write.
type plan struct {
	*tree
	past record
	// The actions run in this order.
	removals, writes, links, widenings []func() error
	touched, kept                      []string
	// writing has every path that an action replaces, and written what is ours afterwards.
	writing, written map[string]claim
	// units says whether systemctl is to enable or disable each.
	units map[string]bool
	state *place
}

func newPlan(root *rootfs.Root, config types.Config, past record) (*plan, error) {
	p := &plan{tree: newTree(root), past: past, writing: map[string]claim{}, written: map[string]claim{}, units: map[string]bool{}}
	if p.err != nil {
		return nil, p.err
	}
	p.state = p.follow(nodeconfig.StateDirectory)
	// Children come before their parents.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(past.Written))) {
		p.withdraw(p.at(name), past.Written[name])
	}
	p.addStorage(config.Storage)
	p.addUnits(config.Systemd.Units)
	p.forgetUnits()
	if p.follow(nodeconfig.StateDirectory) != p.state {
		p.failf("the config changes where %s leads", nodeconfig.StateDirectory)
	}
	if p.err == nil {
		p.compare(p.top)
	}
	return p, p.err
}

// withdraw takes back what an earlier run wrote, or marks it as free to be replaced.
func (p *plan) withdraw(at *place, c claim) {
	i := at.after
	if i == nil || kindOf(i.Mode) != c.Type {
		return
	}
	i.past, at.wasLink = &c, c.HardLink
	var intact bool
	switch {
	case i.isDir():
		if intact = c.Created && len(p.list(at)) == 0; c.Created {
			i.claim = &claim{Type: c.Type, Created: true}
		}
	case c.Appended != nil:
		if c.Appended.Length > 0 {
			data := p.contents(i)
			if offset, found := c.Appended.find(data); found {
				i.setContents(slices.Concat(data[:offset], data[offset+c.Appended.Length:]))
				i.gap = &offset
			}
		}
		intact = i.Size == 0
	default:
		intact = p.digest(i) == c.SHA256
	}
	if intact && c.Created {
		at.after, at.withdrawn = nil, true
	}
}

// isOurs reports whether an earlier run wrote the whole of a file or link.
func (i *item) isOurs() bool { return i.past != nil && i.past.Appended == nil && !i.isDir() }

// compare turns the model into actions.
func (p *plan) compare(at *place) {
	before, after := at.before, at.after
	if after != nil {
		if after.claim != nil {
			after.claim.SHA256 = p.digest(after)
			p.written[at.path] = *after.claim
		} else if after.isOurs() {
			p.kept = append(p.kept, at.path)
		}
		p.compareItem(at)
	}
	for _, child := range at.known() {
		p.compare(child)
	}
	if before != nil && (after == nil || before.isDir() != after.isDir()) {
		p.schedule(&p.removals, at, at.parent, func() error { return p.root.Unlink(at.path) })
	}
}

func (p *plan) compareItem(at *place) {
	before, after := at.before, at.after
	switch {
	case after.linkTo != nil:
		p.compareLink(at)
	case p.isRewritten(at):
		// A file that only loses our text has no claim, but a later run must know that it has lost it.
		p.writing[at.path] = claim{Type: kindOf(after.Mode), SHA256: p.digest(after), Appended: &span{}}
		if after.claim != nil {
			p.writing[at.path] = *after.claim
		}
		if before != nil && before.Mode.IsRegular() && p.writing[at.path].Appended != nil {
			p.fail(p.root.CheckPlain(at.path))
		}
		p.schedule(&p.writes, at, at.parent, func() error { return p.root.Put(at.path, after.Entry, after.data) })
	case after.isDir() && !sameAttributes(before, after):
		// It opens up only when the files in it have their own new modes.
		narrow := after.Entry
		narrow.Mode = rootfs.Narrower(before.Mode, after.Mode)
		p.schedule(&p.writes, at, at, func() error { return p.root.SetAttributes(at.path, narrow) })
		p.schedule(&p.widenings, at, at, func() error { return p.root.SetAttributes(at.path, after.Entry) })
	case !sameAttributes(before, after):
		p.schedule(&p.writes, at, at, func() error { return p.root.SetAttributes(at.path, after.Entry) })
	}
	if after.isDir() && after.claim != nil && after.claim.Emptied {
		p.writing[at.path] = *after.claim
	}
}

func sameAttributes(a, b *item) bool { return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID }

// isRewritten reports whether a place gets a new inode.
func (p *plan) isRewritten(at *place) bool {
	before, after := at.before, at.after
	switch {
	case before == nil || before.Mode.Type() != after.Mode.Type():
		return true
	case after.isDir() || after.Inode != 0:
		return false
	case after.Mode.Type() == fs.ModeSymlink:
		return before.Target != after.Target || !sameAttributes(before, after)
	case after.claim != nil && after.claim.Appended == nil && !sameAttributes(before, after):
		// The old inode may have other names, which must not change with it.
		return true
	}
	return before.Size != after.Size || !bytes.Equal(p.contents(before), after.data) || at.wasLink
}

func (p *plan) compareLink(at *place) {
	target := at.after.linkTo
	if target.after == nil || target.after.linkTo != nil {
		p.failf("%s is a hard link to %s, which the config removes", at.path, target.path)
		return
	}
	if old := at.before; old != nil && !p.isRewritten(target) && old.Inode == target.before.Inode && old.Device == target.before.Device {
		return
	}
	if standing(at.parent).before.Device != standing(target.parent).before.Device {
		p.failf("%s cannot be a hard link to %s, which is on another file system", at.path, target.path)
	}
	p.writing[at.path] = *at.after.claim
	p.schedule(&p.links, at, at.parent, func() error { return p.root.Link(target.path, at.path) })
}

// standing is the nearest directory, at or above a place, that is there already.
func standing(at *place) *place {
	for !at.before.isDir() {
		at = at.parent
	}
	return at
}

// schedule adds an action on one place, which writes to the inode at another.
func (p *plan) schedule(actions *[]func() error, at, inode *place, action func() error) {
	if strings.HasPrefix(at.path+"/", p.state.path+"/") {
		p.failf("the config would change %s, which is reserved", at.path)
	}
	if inode != at {
		inode = standing(inode)
	}
	p.fail(p.root.CheckWritable(inode.path))
	*actions, p.touched = append(*actions, action), append(p.touched, at.path)
}
