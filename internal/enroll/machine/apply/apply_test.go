package apply_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"nodemoat/internal/enroll/machine/apply"
	"nodemoat/internal/enroll/machine/rootfs"
	"nodemoat/internal/testcluster/filetree"
)

const (
	stateDirectory = "/var/lib/nodemoat"
	recordFile     = stateDirectory + "/applied.json"
	units          = "/etc/systemd/system/"
	presetFile     = "/etc/systemd/system-preset/20-ignition.preset"
)

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	os.Exit(runTests(m))
}

func must(t filetree.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t filetree.T, about string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(about + " (-want +got):\n" + diff)
	}
}

// machine is a root directory.
type machine struct {
	t   filetree.T
	dir string
}

func newMachine(t testing.TB, entries ...string) machine {
	m := machine{t, t.TempDir()}
	filetree.Build(t, m.dir, entries...)
	return m
}

// run applies the sections of a config, given as YAML.
func (m machine) run(sections string, beforeStep func() error, activate func(apply.Result) error) (apply.Result, error) {
	m.t.Helper()
	raw, err := yaml.YAMLToJSON([]byte("{ignition: {version: 3.5.0}, " + sections + "}"))
	must(m.t, err)
	root, err := rootfs.Open(m.dir)
	must(m.t, err)
	defer root.Close()
	root.BeforeStep = beforeStep
	return apply.Apply(root, raw, activate)
}

func (m machine) apply(sections string) apply.Result {
	m.t.Helper()
	result, err := m.run(sections, nil, nil)
	must(m.t, err)
	return result
}

func (m machine) tree() map[string]filetree.Entry {
	return filetree.Describe(m.t, m.dir, stateDirectory)
}

// holds wants contents or link targets by path, with "absent" for nothing.
func (m machine) holds(want map[string]string) {
	m.t.Helper()
	tree, got := m.tree(), map[string]string{}
	for name := range want {
		if got[name] = "absent"; tree[name].Mode != "" {
			got[name] = tree[name].Contents
		}
	}
	same(m.t, "contents", got, want)
}

const everything = `
storage: {
  directories: [{path: /etc/keys, mode: 0700}, {path: /srv/cache, overwrite: true}, {path: /etc/open, mode: 0750}],
  files: [
    {path: /etc/keys/key, mode: 0600, contents: {source: "data:,hunter2"}, append: [{source: "data:,-more"}]},
    {path: /etc/hosts, append: [{source: "data:,a%0A"}]},
    {path: /etc/motd, overwrite: true, contents: {source: "data:,ours"}},
    {path: /opt/bin/tool, mode: 0755, contents: {source: "data:,tool"}},
    {path: /var/log/app.log}],
  links: [{path: /etc/key, target: /etc/keys/key, hard: true}, {path: /etc/tool, target: /opt/bin/tool}]},
systemd: {units: [
  {name: a.service, enabled: true, contents: "[Install]\nWantedBy=multi-user.target", dropins: [{name: a.conf, contents: "[A]"}]},
  {name: b.service, enabled: false},
  {name: c.service, mask: true}]}`

// turned has most of everything's paths as something else.
const turned = `
storage: {
  directories: [{path: /etc/tool}],
  files: [
    {path: /etc/keys, mode: 0600, contents: {source: "data:,hunter2!"}},
    {path: /etc/key, mode: 0600, contents: {source: "data:,hunter2-more"}},
    {path: /etc/hosts, append: [{source: "data:,bb%0A"}]},
    {path: /etc/motd, overwrite: true, contents: {source: "data:,new"}}],
  links: [{path: /opt/bin, target: /etc}]},
systemd: {units: [{name: c.service, enabled: true, contents: "[Unit]"}]}`

func installed(t testing.TB) machine {
	return newMachine(t, "opt -> var/opt", "etc/hosts = a\n", "etc/motd = theirs", "0705 etc/open/", "srv/cache/old/file = old",
		presetFile+" = enable first.service\n", "usr/lib/systemd/system/b.service = [Unit]",
		units+"multi-user.target.wants/b.service -> /usr/lib/systemd/system/b.service")
}

func TestASecondRunChangesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	m := installed(t)
	first := m.apply(everything)
	same(t, "systemd's part", apply.Result{Reload: first.Reload, Enable: first.Enable, Disable: first.Disable},
		apply.Result{Reload: true, Enable: []string{"a.service"}, Disable: []string{"b.service"}})
	m.holds(map[string]string{
		"/etc/hosts": "a\na\n", "/etc/key": "hunter2-more", "/var/opt/bin/tool": "tool", "/srv/cache/old": "absent",
		presetFile: "enable first.service\nenable a.service\ndisable b.service\n", units + "multi-user.target.wants/b.service": "absent",
	})

	// What the machine has made of our empty file and directory is its own.
	filetree.Build(t, m.dir, "var/log/app.log = lines", "srv/cache/new = new", "0700 var/opt/bin/")
	m.apply(everything)
	before := filetree.Stamps(t, m.dir)
	result, err := m.run(everything, func() error { return errors.New("it wrote") }, nil)
	must(t, err)
	same(t, "the result", result, apply.Result{})
	m.holds(map[string]string{"/var/log/app.log": "lines", "/srv/cache/new": "new"})
	same(t, "the narrowed parent", m.tree()["/var/opt/bin"].Mode, "drwx------")

	result = m.apply(strings.Replace(everything, "hunter2", "rotated", 1))
	same(t, "the result", result, apply.Result{Changed: []string{"/etc/key", "/etc/keys/key"}})
	same(t, "the hard link", m.tree()["/etc/keys/key"].SameAs, "/etc/key")
	after := filetree.Stamps(t, m.dir)
	maps.DeleteFunc(after, func(name, stamp string) bool {
		return before[name] == stamp || slices.Contains([]string{"/etc", "/etc/keys", stateDirectory}, name)
	})
	same(t, "what was written", slices.Sorted(maps.Keys(after)), []string{"/etc/key", "/etc/keys/key", recordFile})
}

func TestWhatLeavesTheConfig(t *testing.T) {
	t.Parallel()
	m := installed(t)
	m.apply(everything)
	filetree.Build(t, m.dir, "var/opt/bin/tool = edited", "etc/hosts = first\na\nlast\n",
		units+"multi-user.target.wants/a.service -> "+units+"a.service")
	result := m.apply("")
	same(t, "kept", result.Kept, []string{"/etc/motd", "/var/opt/bin/tool"})
	same(t, "reload", result.Reload, true)
	m.holds(map[string]string{
		"/etc/keys": "absent", "/etc/key": "absent", "/etc/tool": "absent", "/var/log": "absent",
		units + "a.service": "absent", units + "a.service.d": "absent", units + "c.service": "absent", units + "multi-user.target.wants/a.service": "absent",
		"/etc/hosts": "first\nlast\n", presetFile: "enable first.service\n", "/etc/motd": "ours", "/var/opt/bin/tool": "edited", "/srv/cache": "",
	})
	same(t, "the next result", m.apply(""), apply.Result{})
}

func TestAWithdrawnUnitThatHidAVendorsStaysEnabled(t *testing.T) {
	t.Parallel()
	const link = units + "multi-user.target.wants/kubelet.service"
	m := newMachine(t, "usr/lib/systemd/system/kubelet.service = [Unit]", link+" -> "+units+"kubelet.service")
	m.apply(`systemd: {units: [{name: kubelet.service, enabled: true, contents: "[A]"}]}`)
	same(t, "to disable", m.apply("").Disable, nil)
	m.holds(map[string]string{units + "kubelet.service": "absent", link: units + "kubelet.service"})
}

func TestDriftIsMended(t *testing.T) {
	t.Parallel()
	m := installed(t)
	m.apply(everything)
	want := m.tree()
	must(t, errors.Join(os.Remove(m.dir+"/etc/tool"), os.Remove(m.dir+units+"a.service")))
	filetree.Build(t, m.dir, "0644 etc/keys/key = edited", "0755 etc/keys/", "etc/tool -> /elsewhere")
	same(t, "to enable again", m.apply(everything).Enable, []string{"a.service"})
	same(t, "the tree", m.tree(), want)
}

func TestAppendedTextKeepsItsPlace(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "0640 etc/hosts = one\n")
	config := func(line string) string {
		return `storage: {files: [{path: /etc/hosts, append: [{source: "data:,` + line + `%0A"}]}]}`
	}
	m.apply(config("ours"))
	filetree.Build(t, m.dir, "etc/hosts = zero\none\nours\ntwo\n")
	same(t, "the result", m.apply(config("ours")), apply.Result{})
	m.apply(config("changed"))
	m.holds(map[string]string{"/etc/hosts": "zero\none\nchanged\ntwo\n"})
	filetree.Build(t, m.dir, "etc/hosts = rewritten\n")
	m.apply(config("changed"))
	m.holds(map[string]string{"/etc/hosts": "rewritten\nchanged\n"})
	same(t, "the mode", m.tree()["/etc/hosts"].Mode, "-rw-r-----")
}

func TestUnitsAreOwedUntilActivated(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "usr/lib/systemd/system/off.service = [Unit]", "usr/lib/systemd/system/t@.service = [Unit]")
	const config = `systemd: {units: [{name: on.service, enabled: true, contents: "[Unit]"}, {name: off.service, enabled: false}, {name: t@a.service, enabled: true},
		{name: absent.service, enabled: false}, {name: masked.service, enabled: true, mask: true}, {name: t@.service, enabled: true}]}`
	failure := errors.New("systemctl failed")
	first, err := m.run(config, nil, func(apply.Result) error { return failure })
	if !errors.Is(err, failure) || !first.Reload {
		t.Fatalf("got %+v, %v", first, err)
	}
	same(t, "units", [][]string{first.Enable, first.Disable}, [][]string{{"on.service", "t@a.service"}, {"off.service"}})
	same(t, "the second result", m.apply(config), first)
	same(t, "the third result", m.apply(config), apply.Result{})
	same(t, "after a change of mind", m.apply(strings.Replace(config, "true", "false", 1)),
		apply.Result{Changed: []string{presetFile}, Reload: true, Disable: []string{"on.service"}})
}

func TestARefusalWritesNothing(t *testing.T) {
	t.Parallel()
	file := func(fields string) string {
		return `files: [{path: /a, contents: {source: "data:,hunter2"}}, {` + fields + "}]"
	}
	for storage, want := range map[string]string{
		file(`path: /etc/motd, contents: {source: "data:,theirs"}`): "/etc/motd: a file is there already: remove it, or set overwrite: true",
		file(`path: /etc, contents: {source: "data:,"}`):            "/etc: a directory is there already",
		file("path: /opt"):                                                      "/opt: a symlink is there",
		file("path: /etc/pipe"):                                                 "a special file is there",
		file("path: /etc/motd/below"):                                           "/etc/motd is a file",
		file("path: /loop/a"):                                                   "too many levels",
		file("path: /b, user: {name: nobody}"):                                  `/b: there is no user "nobody"`,
		file(`path: "/b\e", group: {name: a}`):                                  `/b\x1b: there is no group`,
		file("path: /state/applied.json"):                                       "reserved",
		file(`path: /b, contents: {source: "https://a.example"}`):               "fetches nothing",
		"files: [{path: /opt/a}, {path: /var/opt/a}]":                           "are both /var/opt/a",
		"directories: [{path: /etc/motd}]":                                      "a file is there already",
		"directories: [{path: /var, overwrite: true}]":                          "",
		"directories: [{path: /opt, overwrite: true}], files: [{path: /opt/a}]": "a link that the config makes or replaces",
		"links: [{path: /var, target: /etc}]":                                   "changes where /var/lib/nodemoat leads",
		"links: [{path: /opt, target: /etc}]":                                   "a symlink is there already",
		"links: [{path: /a, target: /absent, hard: true}]":                      "where there is no file",
		"links: [{path: /opt, target: /etc/motd, hard: true}]":                  "a symlink is there already",
		"luks: [{name: a, device: /dev/a}]":                                     "storage.luks",
	} {
		m := newMachine(t, "etc/motd = theirs", "opt -> var/opt", "loop -> loop", "state -> "+stateDirectory)
		must(t, syscall.Mkfifo(m.dir+"/etc/pipe", 0o644))
		if want == "" {
			m.apply("")
			want = "reserved"
		}
		_, err := m.run("storage: {"+storage+"}", func() error { return errors.New("it wrote") }, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s:\n got %v\nwant %s", storage, err, want)
		}
	}
}

func TestNothingLeavesTheRoot(t *testing.T) {
	t.Parallel()
	outer := newMachine(t, "outside/file = theirs")
	outside := outer.dir + "/outside"
	m := machine{t, outer.dir + "/root"}
	filetree.Build(t, m.dir, "absolute -> "+outside, "climb -> ../outside", "chain -> second", "second -> /deep/../../../outside",
		"last -> "+outside+"/file", "etc/systemd -> ../../outside", "var -> ../outside", "outside/file = ours")
	before := filetree.Stamps(t, outside)
	m.apply(`storage: {files: [{path: /absolute/a}, {path: /climb/b}, {path: /chain/c}, {path: /last, overwrite: true, contents: {source: "data:,last"}}],
		links: [{path: /hard, hard: true, target: ../outside/file}]}, systemd: {units: [{name: a.service, contents: "[A]"}]}`)
	m.holds(map[string]string{outside + "/a": "", "/outside/b": "", "/outside/c": "", "/last": "last", "/hard": "ours", "/outside/system/a.service": "[A]"})
	m.apply("")
	same(t, "outside", filetree.Stamps(t, outside), before)
}

func TestTheRecord(t *testing.T) {
	t.Parallel()
	m := installed(t)
	m.apply(everything)
	all := filetree.Describe(t, m.dir)
	if record := all[recordFile]; record.Mode != "-rw-------" || all[stateDirectory].Mode != "drwx------" || strings.Contains(record.Contents, "hunter2") {
		t.Errorf("got %+v", record)
	}
	for contents, want := range map[string]string{
		`{"version": 2, "written": []}`: "from a later nodemoat",
		`{"version": 1`:                 "is damaged",
		`{}`:                            "is damaged",
		`{"version": 1, "written": {"../a": {"type": "file"}}}`:                           "is damaged",
		`{"version": 1, "written": {"/a": {"type": "file", "appended": {"length": -1}}}}`: "is damaged",
	} {
		must(t, os.WriteFile(filepath.Join(m.dir, recordFile), []byte(contents), 0o600))
		if _, err := m.run(everything, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", contents, err, want)
		}
	}
}

func TestAChangedConfigGivesWhatItWouldHaveAtFirst(t *testing.T) {
	t.Parallel()
	m, fresh := installed(t), installed(t)
	m.apply(everything)
	m.apply(turned)
	// These are the changes that are not taken back.
	fresh.apply(`storage: {directories: [{path: /srv/cache, overwrite: true}, {path: /etc/open, mode: 0750}]}, systemd: {units: [{name: b.service, enabled: false}]}`)
	fresh.apply(turned)
	same(t, "the tree", m.tree(), fresh.tree())
}
