//go:build unix

// Package filetree builds and describes trees of files, for tests that compare them.
package filetree

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// T is a testing.TB or a *rapid.T.
type T interface {
	Helper()
	Fatal(args ...any)
}

// Build makes entries under a root, with their parents. Each is "dir/", "link -> target"
// or "file = contents", and a directory or file may start with an octal mode: "0600 a = b".
func Build(t T, root string, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		if err := build(root, entry); err != nil {
			t.Fatal(err)
		}
	}
}

func build(root, entry string) error {
	first, rest, _ := strings.Cut(entry, " ")
	mode, noMode := strconv.ParseUint(first, 8, 32)
	if noMode == nil {
		entry = rest
	}
	name, contents, isFile := strings.Cut(entry, " = ")
	name, target, isLink := strings.Cut(name, " -> ")
	name = filepath.Join(root, name)
	err := os.MkdirAll(filepath.Dir(name), 0o755)
	switch {
	case isLink:
		return cmp.Or(err, os.Symlink(target, name))
	case isFile:
		err = cmp.Or(err, os.WriteFile(name, []byte(contents), 0o644))
	default:
		err = cmp.Or(err, os.MkdirAll(name, 0o755))
	}
	if noMode == nil {
		err = cmp.Or(err, syscall.Chmod(name, uint32(mode)))
	}
	return err
}

// Entry is all that two equal trees share at a path.
type Entry struct {
	Mode string
	// Contents are a file's, or a symbolic link's target.
	Contents string
	UID, GID uint32
	// SameAs is the first path with the same inode, if that is another.
	SameAs string
}

// Describe returns the entries under a root by absolute path, but for those at and below the skipped ones.
func Describe(t T, root string, skip ...string) map[string]Entry {
	t.Helper()
	entries, inodes := map[string]Entry{}, map[uint64]string{}
	walk(t, root, skip, func(name string, info fs.FileInfo, stat *syscall.Stat_t) error {
		entry := Entry{Mode: info.Mode().String(), UID: stat.Uid, GID: stat.Gid, SameAs: inodes[stat.Ino]}
		inodes[stat.Ino] = cmp.Or(entry.SameAs, name)
		var err error
		if info.Mode().Type() == fs.ModeSymlink {
			entry.Contents, err = os.Readlink(root + name)
		} else if info.Mode().IsRegular() {
			var data []byte
			data, err = os.ReadFile(root + name)
			entry.Contents = string(data)
		}
		entries[name] = entry
		return err
	})
	return entries
}

// Stamps returns, for each path, what any write to it would change.
func Stamps(t T, root string) map[string]string {
	t.Helper()
	stamps := map[string]string{}
	walk(t, root, nil, func(name string, info fs.FileInfo, stat *syscall.Stat_t) error {
		stamps[name] = fmt.Sprint(stat.Ino, info.Mode(), info.Size(), info.ModTime().UnixNano())
		return nil
	})
	return stamps
}

func walk(t T, root string, skip []string, visit func(string, fs.FileInfo, *syscall.Stat_t) error) {
	t.Helper()
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(path, root); {
		case err != nil || name == "":
			return err
		case !slices.Contains(skip, name):
			return visit(name, info, info.Sys().(*syscall.Stat_t))
		case info.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
