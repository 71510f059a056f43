package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"path"
)

// steps runs system calls in order, as far as the first that fails.
func (r *Root) steps(calls ...func() error) error {
	for _, call := range calls {
		if r.BeforeStep != nil {
			if err := r.BeforeStep(); err != nil {
				return err
			}
		}
		if err := call(); err != nil {
			return err
		}
	}
	return nil
}

// Put puts an entry in the place of anything but a directory; a directory takes
// only an empty place. A file keeps the SELinux label of the one that it replaces.
func (r *Root) Put(name string, entry Entry, data []byte) error {
	return r.replace(name, func(parent *os.Root, temp string) error {
		chown := func() error { return parent.Lchown(temp, entry.UID, entry.GID) }
		switch entry.Mode.Type() {
		case fs.ModeSymlink:
			return r.steps(func() error { return parent.Symlink(entry.Target, temp) }, chown)
		case fs.ModeDir:
			return r.steps(func() error { return parent.Mkdir(temp, 0) }, chown, func() error { return parent.Chmod(temp, entry.Mode) })
		}
		// Nobody may open it until it has its owner, and then only whom its mode allows.
		var file *os.File
		defer func() { file.Close() }()
		return r.steps(
			func() (err error) {
				file, err = parent.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0)
				return err
			},
			func() error {
				if old, err := open(parent, path.Base(name)); err == nil {
					defer old.Close()
					copyLabel(old, file)
				}
				_, err := file.Write(data)
				return err
			},
			func() error { return file.Chown(entry.UID, entry.GID) },
			func() error { return errors.Join(file.Chmod(entry.Mode), file.Sync()) },
		)
	})
}

// Link is Put for a hard link to something other than what is there.
func (r *Root) Link(target, name string) error {
	return r.replace(name, func(_ *os.Root, temp string) error {
		return r.steps(func() error { return r.dir.Link("."+target, "."+path.Join(path.Dir(name), temp)) })
	})
}

func (r *Root) replace(name string, create func(parent *os.Root, temp string) error) error {
	return r.in(name, func(parent *os.Root, base string) error {
		temp := temporary(base)
		if err := r.remove(parent, temp); err != nil {
			return err
		}
		err := create(parent, temp)
		if err == nil {
			err = r.steps(func() error { return parent.Rename(temp, base) }, func() error { return flush(parent) })
		}
		if err != nil {
			_ = r.remove(parent, temp) // The first error says more.
		}
		return err
	})
}

// SetAttributes gives a file or directory the entry's owner and mode. At no moment
// does it allow more than it did before, or than it will after.
func (r *Root) SetAttributes(name string, entry Entry) error {
	return r.with(name, func(file *os.File) error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		return r.steps(
			func() error { return file.Chmod(Narrower(info.Mode(), entry.Mode)) },
			func() error { return file.Chown(entry.UID, entry.GID) },
			func() error { return errors.Join(file.Chmod(entry.Mode), file.Sync()) },
		)
	})
}

// Narrower allows only what both modes do.
func Narrower(a, b fs.FileMode) fs.FileMode { return a&b | (a|b)&fs.ModeSticky }

// Unlink removes a file, a link or an empty directory, if there is one.
func (r *Root) Unlink(name string) error { return ignoreAbsent(r.in(name, r.remove)) }

// Tidy removes what a killed write to a path left.
func (r *Root) Tidy(name string) error {
	return r.Unlink(path.Join(path.Dir(name), temporary(path.Base(name))))
}

func (r *Root) remove(parent *os.Root, base string) error {
	if _, err := parent.Lstat(base); err != nil {
		return ignoreAbsent(err)
	}
	return r.steps(func() error { return parent.Remove(base) }, func() error { return flush(parent) })
}

func flush(parent *os.Root) error {
	dir, err := parent.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func ignoreAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}
