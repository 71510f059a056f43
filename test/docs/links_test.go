package docs

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nodemoat/internal/testcluster"
)

// checkLink follows a relative link. Those to other sites are not fetched.
func checkLink(root string, pages []page, from page, link string) error {
	target, err := url.Parse(link)
	if err != nil || target.Scheme != "" {
		return err
	}
	path := from.path
	if target.Path != "" {
		path = filepath.Join(filepath.Dir(from.path), target.Path)
	}
	if _, err := os.Stat(filepath.Join(root, path)); err != nil || !filepath.IsLocal(path) {
		return fmt.Errorf("the link %s leads to no file", link)
	}
	if target.Fragment != "" && !slices.ContainsFunc(pages, func(p page) bool { return p.path == path && p.anchors[target.Fragment] }) {
		return fmt.Errorf("the link %s leads to no heading", link)
	}
	return nil
}

func TestLinksResolve(t *testing.T) {
	root, pages := testcluster.Root(t), manual(t)
	for _, p := range pages {
		for _, link := range p.links {
			if err := checkLink(root, pages, p, link); err != nil {
				t.Errorf("%s: %v", p.path, err)
			}
		}
	}
	for _, broken := range []string{"docs/none.md", "docs/scan.md#none", "#none", ".."} {
		if checkLink(root, pages, page{path: "README.md"}, broken) == nil {
			t.Errorf("the link %s passes", broken)
		}
	}
}

func TestBothIndexesListEveryPage(t *testing.T) {
	for index, prefix := range map[string]string{"README.md": "docs/", "docs/README.md": ""} {
		links := parsePage(index, read(t, index)).links
		for _, p := range manual(t) {
			name, isDoc := strings.CutPrefix(filepath.ToSlash(p.path), "docs/")
			if isDoc && name != "README.md" && !slices.Contains(links, prefix+name) {
				t.Errorf("%s does not link to %s", index, p.path)
			}
		}
	}
}

func TestTroubleshootingHasEveryDenial(t *testing.T) {
	listed := parsePage("", read(t, "docs/troubleshooting.md")).spans
	for pattern, rule := range map[string]string{
		"internal/confine/*.go":         `\bRule[A-Z]\w* += "([a-z-]+)"`,
		"deploy/chart/templates/*.yaml": `message(?:: "|Expression: >-\s+')([a-z-]+): `,
	} {
		rules := matchesIn(t, pattern, rule)
		if len(rules) == 0 {
			t.Errorf("found no rule in %s", pattern)
		}
		for _, rule := range rules {
			if !slices.Contains(listed, rule) {
				t.Errorf("docs/troubleshooting.md lacks the denial %s", rule)
			}
		}
	}
}

// matchesIn gives the expression's first group for each match in the files.
func matchesIn(t *testing.T, pattern, expression string) (found []string) {
	t.Helper()
	files, err := fs.Glob(os.DirFS(testcluster.Root(t)), pattern)
	must(t, err)
	for _, file := range files {
		for _, match := range regexp.MustCompile(expression).FindAllSubmatch(read(t, file), -1) {
			found = append(found, string(match[1]))
		}
	}
	return found
}
