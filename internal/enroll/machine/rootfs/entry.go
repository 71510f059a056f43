package rootfs

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
)

// Entry describes a file, a directory or a symbolic link.
type Entry struct {
	Mode     fs.FileMode
	UID, GID int
	// Target is that of a symbolic link.
	Target string
	// Lstat fills in the rest, and writes ignore it.
	Size          int64
	Device, Inode uint64
}

// Own is an entry that belongs to this process's user and group.
func Own(mode fs.FileMode) Entry { return Entry{Mode: mode, UID: os.Geteuid(), GID: os.Getegid()} }

// in calls do with the open parent of a path. It follows no link on the way there,
// so a user who swaps one in for a directory does not redirect the caller.
func (r *Root) in(name string, do func(parent *os.Root, base string) error) error {
	dir, base := path.Split(name)
	parent := r.dir
	for part := range strings.FieldsFuncSeq(dir, func(c rune) bool { return c == '/' }) {
		seen, err := parent.Lstat(part)
		if err == nil && !seen.IsDir() {
			err = syscall.ENOTDIR
		}
		if err == nil {
			parent, err = parent.OpenRoot(part)
		}
		if err != nil {
			return failure(name, err)
		}
		defer parent.Close()
		if opened, err := parent.Stat("."); err != nil || !os.SameFile(seen, opened) {
			return failure(name, cmp.Or(err, errSwapped))
		}
	}
	return failure(name, do(parent, cmp.Or(base, ".")))
}

var errSwapped = errors.New("something else was put there meanwhile")

// failure names the machine's path, in place of a temporary or partial one.
func failure(name string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%s: %w", name, err)
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Lstat returns nil if nothing is there.
func (r *Root) Lstat(name string) (entry *Entry, err error) {
	err = r.in(name, func(parent *os.Root, base string) error {
		info, err := parent.Lstat(base)
		if err != nil {
			return err
		}
		entry = describe(info)
		if info.Mode().Type() == fs.ModeSymlink {
			entry.Target, err = parent.Readlink(base)
		}
		return err
	})
	if isAbsent(err) {
		return nil, nil
	}
	return entry, err
}

// open opens a regular file or a directory, and never waits as it would on a pipe.
func open(parent *os.Root, base string) (*os.File, error) {
	seen, err := parent.Lstat(base)
	if err != nil {
		return nil, err
	}
	if !seen.Mode().IsRegular() && !seen.IsDir() {
		return nil, errors.New("not a regular file")
	}
	file, err := parent.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) {
		file.Close()
		return nil, cmp.Or(err, errSwapped)
	}
	return file, nil
}

func (r *Root) with(name string, do func(*os.File) error) error {
	return r.in(name, func(parent *os.Root, base string) error {
		file, err := open(parent, base)
		if err != nil {
			return err
		}
		defer file.Close()
		return do(file)
	})
}

// Read returns a regular file's contents.
func (r *Root) Read(name string) (data []byte, err error) {
	err = r.with(name, func(file *os.File) error {
		data, err = io.ReadAll(file)
		return err
	})
	return data, err
}

// Names lists a directory.
func (r *Root) Names(name string) (names []string, err error) {
	err = r.with(name, func(dir *os.File) error {
		names, err = dir.Readdirnames(0)
		return err
	})
	return names, err
}

// IsMountPoint also knows a bind mount, whose Device may be its parent's.
func (r *Root) IsMountPoint(name string) (mounted bool, err error) {
	err = r.with(name, func(file *os.File) error {
		mounted = isMountRoot(file)
		return nil
	})
	return mounted, err
}

// CheckWritable fails for a file or directory on a read-only file system.
func (r *Root) CheckWritable(name string) error {
	return r.with(name, func(file *os.File) error {
		if isReadOnly(file) {
			return syscall.EROFS
		}
		return nil
	})
}

// CheckPlain fails for a file with an access control list, which Put would not keep.
func (r *Root) CheckPlain(name string) error {
	return r.with(name, func(file *os.File) error {
		if hasACL(file) {
			return errors.New("it has an access control list, which would be lost")
		}
		return nil
	})
}

// temporary is the same for each attempt, so the next one finds what a killed one left.
func temporary(base string) string {
	return fmt.Sprintf(".nodemoat-%.8x.tmp", sha256.Sum256([]byte(base)))
}
