package release

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"
)

// epoch is the time of every packed file. A zip cannot hold 1970, and tar warns of it.
const epoch = 946684800

// entry is a file, a symbolic link, or a folder if its name ends in a slash.
type entry struct {
	name       string
	data       []byte
	link       string
	executable bool
}

func (e entry) isDir() bool { return strings.HasSuffix(e.name, "/") }

func (e entry) mode() fs.FileMode {
	if e.executable || e.isDir() || e.link != "" {
		return 0o755
	}
	return 0o644
}

// commands are the program and the names under which kubectl finds it.
func (p Program) commands(dir string) []entry {
	if p.OS == "windows" {
		// A link needs privileges there.
		return []entry{{name: dir + "nodemoat.exe", data: p.Binary, executable: true}, {name: dir + "kubectl-nodemoat.exe", data: p.Binary, executable: true}}
	}
	return []entry{
		{name: dir + "nodemoat", data: p.Binary, executable: true},
		{name: dir + "kubectl-nodemoat", link: "nodemoat"},
		{name: dir + "kubectl_complete-nodemoat", link: "nodemoat"},
	}
}

func (p Platform) archiveSuffix() string {
	if p.OS == "windows" {
		return ".zip"
	}
	return ".tar.gz"
}

func (p Program) archive() ([]byte, error) {
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	entries := append(p.commands(""), entry{name: "LICENSE", data: license})
	if p.OS == "windows" {
		return newZip(entries)
	}
	return newTarGz(entries)
}

// newTar records no owner.
func newTar(entries ...entry) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Size: int64(len(e.data)), Mode: int64(e.mode()), ModTime: time.Unix(epoch, 0)}
		if e.link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.link
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

func newTarGz(entries []entry) ([]byte, error) {
	plain, err := newTar(entries...)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := gzip.NewWriter(&archive)
	_, err = w.Write(plain)
	err = errors.Join(err, w.Close())
	return archive.Bytes(), err
}

func newZip(entries []entry) ([]byte, error) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, e := range entries {
		header := &zip.FileHeader{Name: e.name, Method: zip.Deflate, Modified: time.Unix(epoch, 0).UTC()}
		header.SetMode(e.mode())
		file, err := w.CreateHeader(header)
		if err == nil {
			_, err = file.Write(e.data)
		}
		if err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

// readFolder gives what is under dir in sorted order, but for hidden files, with a prefix before each name.
func readFolder(dir, prefix string) ([]entry, error) {
	var entries []entry
	files := os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(name string, file fs.DirEntry, err error) error {
		hidden := err == nil && strings.HasPrefix(file.Name(), ".")
		switch {
		case err != nil || name == "." || hidden && !file.IsDir():
			return err
		case hidden:
			return fs.SkipDir
		case file.IsDir():
			entries = append(entries, entry{name: prefix + name + "/"})
			return nil
		}
		data, err := fs.ReadFile(files, name)
		entries = append(entries, entry{name: prefix + name, data: data})
		return err
	})
	return entries, err
}
