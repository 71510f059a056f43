package apply

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"

	"nodemoat/internal/enroll/machine/rootfs"
	"nodemoat/internal/enroll/nodeconfig"
)

const (
	recordFile    = nodeconfig.StateDirectory + "/applied.json"
	recordVersion = 1
)

// record is what runs have written, by resolved path. It has hashes and no contents.
type record struct {
	Version int              `json:"version"`
	Written map[string]claim `json:"written,omitempty"`
	// Writing is what a run was about to write.
	Writing map[string]claim `json:"writing,omitempty"`
	// Units says whether each was enabled or disabled at the last activation.
	Units map[string]bool `json:"units,omitempty"`
	// Changed and Removed are the paths touched since then.
	Changed []string `json:"changed,omitempty"`
	Removed []string `json:"removed,omitempty"`
}

// claim says how much of a path is ours.
type claim struct {
	Type kind `json:"type"`
	// SHA256 is of a file's whole contents, or of a symbolic link's target.
	SHA256 string `json:"sha256,omitempty"`
	// Created is set if nothing was there before.
	Created bool `json:"created,omitempty"`
	// HardLink is set for a second name of another file.
	HardLink bool `json:"hardLink,omitempty"`
	// Emptied is set once a directory has been overwritten, which happens only once.
	Emptied bool `json:"emptied,omitempty"`
	// Appended is set if only this part of the file is ours.
	Appended *span `json:"appended,omitempty"`
}

type kind string

func kindOf(mode fs.FileMode) kind {
	switch mode.Type() {
	case 0:
		return "file"
	case fs.ModeDir:
		return "directory"
	case fs.ModeSymlink:
		return "symlink"
	}
	return "special file"
}

type span struct {
	Offset int    `json:"offset"`
	Length int    `json:"length"`
	SHA256 string `json:"sha256,omitempty"`
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// find looks for the span's bytes, nearest first, since others may have added or
// removed lines before them.
func (s span) find(data []byte) (offset int, found bool) {
	const maxHashed = 1 << 30
	last, hashed := len(data)-s.Length, 0
	for distance := 0; distance <= max(s.Offset, last) && hashed < maxHashed; distance++ {
		for _, offset := range []int{s.Offset + distance, s.Offset - distance - 1} {
			if 0 <= offset && offset <= last {
				if hashed += s.Length + 256; digest(data[offset:offset+s.Length]) == s.SHA256 {
					return offset, true
				}
			}
		}
	}
	return 0, false
}

// loadRecord reads the record, and settles what a killed run was writing. Its
// version is zero if there is none.
func loadRecord(root *rootfs.Root) (record, error) {
	data, err := root.ReadFile(recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, nil
	} else if err != nil {
		return record{}, err
	}
	r := record{Written: map[string]claim{}}
	err = json.Unmarshal(data, &r)
	if r.Version > recordVersion {
		return record{}, fmt.Errorf("%s is of version %d, from a later nodemoat: run that one", recordFile, r.Version)
	}
	if err != nil || !r.isSound() {
		return record{}, fmt.Errorf("%s is damaged: restore it, or remove it with the files that it lists", recordFile)
	}
	for name := range r.Writing {
		if err := root.Tidy(name); err != nil {
			return record{}, err
		}
	}
	t := newTree(root)
	for name, c := range r.Writing {
		if place := t.at(name); place.after != nil && kindOf(place.after.Mode) == c.Type && t.digest(place.after) == c.SHA256 {
			// Contents do not show whether a hard link has become a file of its own yet.
			c.HardLink = c.HardLink || r.Written[name].HardLink
			r.Written[name] = c
		}
	}
	return r, t.err
}

func (r record) isSound() bool {
	all := maps.Clone(r.Written)
	if all == nil {
		return false
	}
	maps.Copy(all, r.Writing)
	for name, c := range all {
		if !path.IsAbs(name) || path.Clean(name) != name || name == "/" || c.Appended != nil && min(c.Appended.Offset, c.Appended.Length) < 0 {
			return false
		}
	}
	return r.Version == recordVersion
}

func (r record) save(root *rootfs.Root) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		_, err = root.WriteFile(recordFile, append(data, '\n'), 0o600)
	}
	return err
}

// saveAndRun records an intent, and then carries it out.
func (r record) saveAndRun(root *rootfs.Root, actions []func() error) error {
	if len(actions) == 0 {
		return nil
	}
	if err := r.save(root); err != nil {
		return err
	}
	for _, action := range actions {
		if err := action(); err != nil {
			return err
		}
	}
	return nil
}
