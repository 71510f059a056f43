//go:build node

package ignition

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"nodemoat/internal/enroll/machine/apply"
	"nodemoat/internal/testcluster/filetree"
	"nodemoat/internal/testcluster/ignition"
)

const presetFile = "/etc/systemd/system-preset/20-ignition.preset"

const vendorUnit = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\nAlias=alias.service\n"

// image is a machine before either has run, laid out as CoreOS is.
func image(t filetree.T, dir string) string {
	filetree.Build(t, dir, "opt -> var/opt", "home -> /var/home", "var/lib/", "var/opt/", "0700 var/home/core/",
		"etc/passwd = root:x:0:0::/root:/bin/sh\ncore:x:1000:1001::/home/core:/bin/sh\n", "etc/group = root:x:0:\ncore:x:1001:\nwheel:x:10:core\n",
		"etc/nsswitch.conf = passwd: files\ngroup: files\n",
		"0640 srv/file = theirs\n", "04755 srv/setuid = theirs", "srv/link -> file", "0750 srv/dir/", "srv/dir/inside = theirs", "02775 srv/shared/",
		"usr/lib/systemd/system/on.service = "+vendorUnit, "usr/lib/systemd/system/t@.service = "+vendorUnit,
		"etc/systemd/system/multi-user.target.wants/on.service -> /usr/lib/systemd/system/on.service",
		"etc/systemd/system/alias.service -> /usr/lib/systemd/system/on.service",
		"etc/systemd/system/masked.service -> /dev/null", "etc/systemd/system/local.service = [Unit]\n")
	for _, name := range []string{"/srv/dir", "/srv/dir/inside"} {
		must(t, os.Chown(dir+name, 7, 8))
	}
	must(t, os.Chown(dir+"/srv/shared", 0, 10))
	return dir
}

// compare wants both to refuse a config or both to write the same tree, and reports which.
func compare(t filetree.T, tb testing.TB, sections string) (applied bool) {
	t.Helper()
	raw := config(t, "3.3.0", sections)
	theirs, ours := image(t, tb.TempDir()), image(t, tb.TempDir())
	describe := func(dir string) map[string]filetree.Entry {
		tree := filetree.Describe(t, dir, "/etc/selinux", "/etc/.ignition-result.json", "/var/lib/nodemoat")
		// Debian's release writes these lines in any order. Later ones sort them, as we do.
		if preset, found := tree[presetFile]; found {
			preset.Contents = strings.Join(slices.Sorted(strings.Lines(preset.Contents)), "")
			tree[presetFile] = preset
		}
		return tree
	}
	want := describe(ours)
	printed, theirErr := ignition.Run(tb, ignition.Options{Root: theirs, Config: raw})
	// Having written everything, it asks systemd whether it knows instances, and here there is none.
	if strings.Contains(sections, "@") && strings.Contains(printed, "failed to create units: dial unix /run/systemd/private") {
		theirErr = nil
	}
	_, ourErr := applyTo(t, ours, raw)
	if (theirErr == nil) != (ourErr == nil) {
		t.Fatal(fmt.Sprintf("%s\nwe say %v, and Ignition %v:\n%s", raw, ourErr, theirErr, printed))
	}
	if ourErr == nil {
		want = describe(theirs)
		if again, err := applyTo(t, ours, raw); err != nil || !reflect.DeepEqual(again, apply.Result{}) {
			t.Fatal(fmt.Sprintf("%s\na second run gave %+v, %v", raw, again, err))
		}
	}
	if diff := cmp.Diff(want, describe(ours)); diff != "" {
		t.Fatal(fmt.Sprintf("%s\n(-Ignition +ours):\n%s", raw, diff))
	}
	return ourErr == nil
}

func zipped(text string) string {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, _ = writer.Write([]byte(text))
	writer.Close()
	return `compression: gzip, source: "data:;base64,` + base64.StdEncoding.EncodeToString(out.Bytes()) + `"`
}

const text = `contents: {source: "data:,ours"}`

func TestSameTree(t *testing.T) {
	const unit = `contents: "[Install]\nWantedBy=multi-user.target\n"`
	for name, sections := range map[string]string{
		"contents": `storage: {files: [{path: /a/b/c, ` + text + `}, {path: /empty}, {path: /blank, contents: {source: ""}},
			{path: "/odd näme", contents: {source: "data:text/plain;charset=utf-8,a+b%20%00%FF%0D%0A"}}]}`,
		"gzip and hashes": fmt.Sprintf(`storage: {files: [{path: /a, contents: {%s, verification: {hash: sha512-%x}}}, {path: /b, append: [{%[1]s, verification: {hash: sha256-%[3]X}}]}]}`,
			zipped("text"), sha512.Sum512([]byte("text")), sha256.Sum256([]byte("text"))),
		"append": `storage: {files: [{path: /a, ` + text + `, append: [{source: "data:,1"}, {source: "data:,1"}]},
			{path: /srv/file, append: [{source: "data:,theirs%0A"}]}, {path: /srv/dir/inside, append: [{source: "data:,1"}]}]}`,
		"modes": `storage: {files: [{path: /a, mode: 0}, {path: /b, mode: 07777}, {path: /srv/file, mode: 0604}, {path: /srv/setuid}],
			directories: [{path: /c/d, mode: 01777}, {path: /srv/dir, mode: 0711}, {path: /home/core}]}`,
		"owners": `storage: {files: [{path: /a, user: {name: core}, group: {name: wheel}}, {path: /b, user: {id: 4242}}, {path: /srv/file, group: {id: 5}}],
			directories: [{path: /c/d, user: {name: core}}, {path: /srv/dir, group: {name: core}}], links: [{path: /e, target: a, user: {id: 3}, group: {name: core}}]}`,
		"setgid parent": `storage: {files: [{path: /srv/shared/a}, {path: /srv/shared/b/c}], directories: [{path: /srv/shared/d}, {path: /srv/shared/e, mode: 0700}]}`,
		"overwrite by files": `storage: {files: [{path: /srv/file, overwrite: true, ` + text + `}, {path: /srv/link, overwrite: true, ` + text + `},
			{path: /srv/dir, overwrite: true, ` + text + `}]}`,
		"overwrite by directories": `storage: {directories: [{path: /srv/file, overwrite: true}, {path: /srv/link, overwrite: true}, {path: /srv/dir, overwrite: true}],
			files: [{path: /srv/dir/new}]}`,
		"symbolic links": `storage: {links: [{path: /a/b, target: ../absent}, {path: /srv/link, target: ./file}, {path: /srv/dir, target: /x, overwrite: true}]}`,
		"hard links": `storage: {files: [{path: /deep/er/file, mode: 0600, user: {id: 5}, ` + text + `}], links: [{path: /a, hard: true, target: /deep/er/file},
			{path: /b, hard: true, target: /a}, {path: /opt/c, hard: true, target: srv/file}, {path: /srv/setuid, hard: true, target: /srv/link, overwrite: true}]}`,
		"through links": `storage: {files: [{path: /opt/bin/a}, {path: /home/core/.ssh/key, user: {name: core}}], directories: [{path: /home/other}]}`,
		"units": `systemd: {units: [{name: a.service, enabled: true, ` + unit + `, dropins: [{name: a.conf, contents: "[Unit]"}, {name: empty.conf, contents: ""}, {name: none.conf}]},
			{name: b.timer, contents: ""}, {name: on.service, dropins: [{name: a.conf, contents: "[Unit]"}]}, {name: local.service, ` + unit + `}, {name: masked.service, ` + unit + `}]}`,
		"masks":     `systemd: {units: [{name: a.service, mask: true, ` + unit + `}, {name: local.service, mask: true}, {name: masked.service, mask: false}, {name: b.service, mask: false}]}`,
		"enabled":   `systemd: {units: [{name: on.service, enabled: true}]}`,
		"disabled":  `systemd: {units: [{name: on.service, enabled: false}]}`,
		"instances": `systemd: {units: [{name: t@b.service, enabled: true, dropins: [{name: a.conf, contents: "[Unit]"}]}, {name: t@a.service, enabled: true}]}`,
		"template":  `systemd: {units: [{name: u@.service, enabled: true, ` + unit + `}]}`,
		"presets": `systemd: {units: [{name: z.service, enabled: true}, {name: on.service, enabled: false}, {name: a.service, enabled: true}]},
			storage: {files: [{path: ` + presetFile + `, contents: {source: "data:,enable%20first.service%0A"}}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !compare(t, t, sections) {
				t.Error("both refused")
			}
		})
	}
}

func TestSameRefusals(t *testing.T) {
	t.Parallel()
	for _, storage := range []string{
		"files: [{path: /srv/file, " + text + "}]", "files: [{path: /srv/dir}]", `files: [{path: /srv/link, append: [{source: "data:,a"}]}]`,
		"files: [{path: /srv/file/a}]", "files: [{path: /a, user: {name: absent}}]", "files: [{path: /opt/a}, {path: /var/opt/a}]",
		`files: [{path: /a, contents: {source: "data:,a", verification: {hash: sha256-` + strings.Repeat("0", 64) + "}}}]",
		`files: [{path: /a, contents: {source: "data:,a", compression: gzip}}]`,
		"directories: [{path: /srv/file}]", "directories: [{path: /opt}]",
		"links: [{path: /srv/link, target: other}]", "links: [{path: /srv/file, target: file}]",
		"links: [{path: /a, target: /absent, hard: true}]", "links: [{path: /srv/setuid, target: /srv/file, hard: true}]",
	} {
		if compare(t, t, "storage: {"+storage+"}") {
			t.Errorf("both applied %s", storage)
		}
	}
}

func TestSameTreeForAnyStorage(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			must(t, f.Value.Set(value))
		}
	}
	paths := []string{"/a", "/b/c", "/b/d/e", "/opt/a", "/home/core/a", "/srv/file", "/srv/link", "/srv/dir", "/srv/dir/inside", "/srv/dir/a", "/srv/shared/a/b"}
	applied := 0
	rapid.Check(t, func(r *rapid.T) {
		pick := func(options ...string) string { return rapid.SampledFrom(options).Draw(r, "option") }
		lists := map[string][]string{}
		for _, path := range rapid.SliceOfNDistinct(rapid.SampledFrom(paths), 1, 5, rapid.ID).Draw(r, "paths") {
			list, fields := pick("files", "files", "directories", "links"), ""
			overwrite, mode := pick("overwrite: true, ", "overwrite: true, ", ""), pick("", "mode: 0600, ", "mode: 04751, ")
			owner := pick("", "user: {name: core}, ", "group: {id: 9}, ")
			switch list {
			case "files":
				fields = pick(overwrite+text+", ", overwrite+"contents: {"+zipped(path)+"}, ", "") + mode + owner + pick("", `append: [{source: "data:,more"}]`)
			case "directories":
				fields = overwrite + mode + owner
			default:
				fields = overwrite + pick(owner+"target: /absent", "hard: true, target: /etc/group", "hard: true, target: /a")
			}
			lists[list] = append(lists[list], "{path: "+path+", "+fields+"}")
		}
		var sections []string
		for list, entries := range lists {
			sections = append(sections, list+": ["+strings.Join(entries, ", ")+"]")
		}
		slices.Sort(sections)
		if compare(r, t, "storage: {"+strings.Join(sections, ", ")+"}") {
			applied++
		}
	})
	if applied < 20 {
		t.Errorf("only %d configs were applied", applied)
	}
}
