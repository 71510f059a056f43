package report

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"nodemoat/internal/scan/finding"
	"nodemoat/internal/snapshot"
)

// CheckoutRoot is the git work tree that holds a folder, or else the folder.
// GitHub reads relative URIs from there, wherever the scan ran.
func CheckoutRoot(folder string) string {
	folder = snapshot.RealPath(folder)
	for root := folder; ; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, ".git")); err == nil {
			return root
		}
		if root == filepath.Dir(root) {
			return folder
		}
	}
}

// places turns locations into URIs.
type places struct {
	root string
	uris map[string]string
}

func newPlaces(root string) *places {
	return &places{root: snapshot.RealPath(root), uris: map[string]string{}}
}

// locate makes up a path under cluster/ for an object that is in no file, since
// GitHub rejects a result that has none.
func (p *places) locate(at *finding.Location, object string) sarifPhysicalLocation {
	uri, line := "", 1
	switch {
	case at == nil:
		uri = escapePath("cluster/" + object)
	case at.File == snapshot.StdinName && filepath.IsLocal(at.Template):
		// A line of Helm's output is not a line of the template.
		uri = escapePath(at.Template)
	case at.File == snapshot.StdinName:
		uri, line = snapshot.StdinName, max(at.Line, 1)
	default:
		uri, line = p.uri(at.File), max(at.Line, 1)
	}
	return sarifPhysicalLocation{sarifArtifactLocation{uri}, sarifRegion{line}}
}

func (p *places) uri(file string) string {
	if p.uris[file] == "" {
		// GitHub shows no alert in a linked file.
		path := snapshot.RealPath(file)
		if relative, err := filepath.Rel(p.root, path); err == nil && filepath.IsLocal(relative) {
			p.uris[file] = escapePath(filepath.ToSlash(relative))
		} else {
			p.uris[file] = (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
		}
	}
	return p.uris[file]
}

// escapePath also escapes colons, which would make a scheme of the first segment.
func escapePath(path string) string {
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segments[i] = strings.ReplaceAll(url.PathEscape(segment), ":", "%3A")
	}
	return strings.Join(segments, "/")
}
