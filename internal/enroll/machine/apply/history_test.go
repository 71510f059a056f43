package apply_test

import (
	"flag"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"nodemoat/internal/enroll/machine/apply"
	"nodemoat/internal/testcluster/filetree"
)

// anyConfig names its modes, since a directory keeps the one that it was last given.
func anyConfig(t *rapid.T) string {
	pick := func(options ...string) string { return rapid.SampledFrom(options).Draw(t, "option") }
	var files, directories, links, services []string
	paths := rapid.SampledFrom([]string{"/a", "/b", "/c", "/a/a", "/c/a/a", "/opt/a"})
	for _, path := range rapid.SliceOfNDistinct(paths, 0, 3, rapid.ID).Draw(t, "paths") {
		entry := "{path: " + path + ", "
		switch pick("file", "file", "directory", "link") {
		case "file":
			files = append(files, entry+pick("mode: 0600, ", "mode: 0644, ")+pick("", `contents: {source: "data:,x"}, `, `contents: {source: "data:,y"}, `)+pick("", `append: [{source: "data:,x"}]`)+"}")
		case "directory":
			directories = append(directories, entry+pick("", "overwrite: true")+"}")
		default:
			links = append(links, entry+pick("target: /b", "target: /opt", "hard: true, target: /b", "hard: true, target: /a")+"}")
		}
	}
	files = append(files, "{path: /hosts, append: ["+pick("", `{source: "data:,x"}`, `{source: "data:,xy"}`)+"]}")
	for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b@c"}), rapid.ID).Draw(t, "units") {
		services = append(services, "{name: "+name+".service, "+pick("", `contents: "[A]", `)+pick("", "mask: true, ", "mask: false, ")+
			pick("", "enabled: true, ", "enabled: false, ")+pick("", `dropins: [{name: a.conf, contents: "[A]"}]`)+"}")
	}
	list := func(items []string) string { return "[" + strings.Join(items, ", ") + "]" }
	return "storage: {files: " + list(files) + ", directories: " + list(directories) + ", links: " + list(links) + "}, systemd: {units: " + list(services) + "}"
}

func TestTheTreeDependsOnlyOnTheLastConfig(t *testing.T) {
	inMemory(t)
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		must(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(r *rapid.T) {
		m, fresh := machine{r, t.TempDir()}, machine{r, t.TempDir()}
		for _, each := range []machine{m, fresh} {
			filetree.Build(r, each.dir, "opt -> var/opt", "var/lib/", "hosts = x")
		}
		for range rapid.IntRange(1, 3).Draw(r, "earlier runs") {
			// It may be refused, or killed.
			_, _ = m.run(anyConfig(r), killAt(rapid.IntRange(0, 120).Draw(r, "step")), nil)
		}
		last := anyConfig(r)
		_, freshErr := fresh.run(last, nil, nil)
		if _, err := m.run(last, nil, nil); (err == nil) != (freshErr == nil) {
			r.Fatalf("%s: got %v, but at first %v", last, err, freshErr)
		}
		if freshErr == nil {
			same(r, last, m.tree(), fresh.tree())
			if again := m.apply(last); !reflect.DeepEqual(again, apply.Result{}) {
				r.Fatalf("%s: a second run gave %+v", last, again)
			}
		}
	})
}
