package snapshot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// input is one file to read.
type input struct {
	name string
	// reader is nil for a file on disk.
	reader io.Reader
	// named is set for a file that the user named, which must be a manifest.
	named  bool
	static bool
	// optional is set for a file whose name does not promise YAML or JSON.
	optional bool
	// chart is the folder of the Helm chart that the file is a template of.
	chart string
}

// finder turns paths into inputs.
type finder struct {
	inputs   []*input
	errors   []error
	unknowns []Unknown

	static bool
	// files and folders are those seen, by their real path.
	files          map[string]*input
	folders        map[string]bool
	kustomizations []string
}

func findInputs(source Source) *finder {
	f := &finder{}
	if slices.Contains(source.Paths, "-") && slices.Contains(source.StaticPods, "-") {
		f.fail(StdinName, errors.New("cannot hold both manifests and static pods"))
		return f
	}
	for _, paths := range [][]string{source.Paths, source.StaticPods} {
		f.files, f.folders = map[string]*input{}, map[string]bool{}
		for _, path := range paths {
			f.argument(path, source.Stdin)
		}
		f.checkKustomizations()
		f.static = true
	}
	return f
}

func (f *finder) fail(path string, err error) { f.errors = append(f.errors, errorAt(path, 0, err)) }

func (f *finder) argument(path string, stdin io.Reader) {
	if path == "-" {
		if stdin == nil {
			f.fail(StdinName, errors.New("there is no standard input"))
		} else if f.files[path] == nil {
			f.add(path, &input{name: StdinName, reader: stdin, named: true})
		}
		return
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		f.fail(path, err)
	case info.IsDir():
		f.folder(path)
	case filepath.Base(path) == chartFile:
		f.fail(path, chartError(filepath.Dir(path)))
	case isKustomizationFile(filepath.Base(path)):
		f.addKustomization(path)
	default:
		f.add(RealPath(path), &input{name: path, named: true, chart: enclosingChart(path)})
	}
}

// RealPath is the same for every way of naming a file.
func RealPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// add reads a file once: where it was last named, or else where it was first found.
func (f *finder) add(identity string, file *input) {
	if earlier := f.files[identity]; earlier != nil {
		if !file.named {
			return
		}
		f.drop(earlier)
	}
	file.static = f.static
	f.files[identity] = file
	f.inputs = append(f.inputs, file)
}

func (f *finder) drop(file *input) {
	f.inputs = slices.DeleteFunc(f.inputs, func(other *input) bool { return other == file })
}

func (f *finder) folder(path string) {
	identity := RealPath(path)
	if f.folders[identity] {
		return
	}
	f.folders[identity] = true
	entries, err := os.ReadDir(path)
	if err != nil {
		f.fail(path, err)
		return
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == chartFile }) {
		f.fail(path, chartError(path))
		return
	}
	for _, entry := range entries {
		f.entry(filepath.Join(path, entry.Name()))
	}
}

func (f *finder) entry(path string) {
	name := filepath.Base(path)
	hidden := strings.HasPrefix(name, ".")
	isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
	info, err := os.Stat(path)
	switch {
	case err != nil:
		// A dangling link matters if it stood for a manifest, and not an editor's lock.
		if !hidden && (isManifest || errors.Is(err, fs.ErrPermission)) {
			f.fail(path, err)
		}
	case info.IsDir():
		if !hidden && !f.static {
			f.folder(path)
		}
	case !info.Mode().IsRegular():
	case f.static:
		if !hidden {
			f.add(RealPath(path), &input{name: path, optional: !isManifest})
		}
	case isKustomizationFile(name):
		f.addKustomization(path)
	case isManifest:
		f.add(RealPath(path), &input{name: path})
	}
}
