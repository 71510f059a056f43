package nodeconfig_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/nodeconfig"
)

const (
	pre  = v1alpha1.PreApproval
	post = v1alpha1.PostApproval
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// object wraps the sections of an Ignition config, given as YAML.
func object(t testing.TB, name string, phase v1alpha1.ConfigPhase, version, sections string) *v1alpha1.NodeConfig {
	t.Helper()
	if version != "" {
		sections = fmt.Sprintf("ignition: {version: %q}, %s", version, sections)
	}
	raw, err := yaml.YAMLToJSON([]byte("{" + sections + "}"))
	must(t, err)
	return &v1alpha1.NodeConfig{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.NodeConfigSpec{Phase: phase, Ignition: &runtime.RawExtension{Raw: raw}},
	}
}

func valid(t testing.TB, name string, phase v1alpha1.ConfigPhase, version, sections string) *nodeconfig.Config {
	t.Helper()
	c := nodeconfig.Check(object(t, name, phase, version, sections), nil)
	must(t, c.Err())
	return c
}

func inSecret(raw []byte) *nodeconfig.Config {
	return nodeconfig.Check(
		&v1alpha1.NodeConfig{Spec: v1alpha1.NodeConfigSpec{SecretRef: &v1alpha1.SecretKey{Name: "keys"}}},
		&corev1.Secret{Data: map[string][]byte{"config.ign": raw}})
}

func zipped(text string) string {
	var out bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = writer.Write([]byte(text))
	writer.Close()
	return out.String()
}

func b64(text string) string     { return base64.StdEncoding.EncodeToString([]byte(text)) }
func dataURL(text string) string { return "data:;base64," + b64(text) }

// wantError wants no error if text is empty. No error may show the word hunter2.
func wantError(t testing.TB, about string, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && (!strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2")) {
		t.Errorf("%.300s:\n got %v\nwant %q", about, err, text)
	}
}

func TestVersions(t *testing.T) {
	for version, want := range map[string]string{
		"3.0.0": "", "3.1.0": "", "3.2.0": "", "3.3.0": "", "3.4.0": "", "3.5.0": "",
		"2.2.0":              "spec.ignition.ignition.version: Invalid value: spec 2.x is not supported: use one from 3.0.0 to 3.5.0",
		"3.6.0-experimental": "experimental specs",
		"3.4.0-experimental": "experimental specs",
		"3.6.0":              "spec 3.6.0 is unknown",
		"3.3":                "not a spec version",
		"hunter2":            "not a spec version",
		"":                   "translate a Butane config first",
	} {
		wantError(t, version, nodeconfig.Check(object(t, "a", post, version, ""), nil).Err(), want)
	}
}

func TestSections(t *testing.T) {
	const move = ": Forbidden: a PostApproval config has only files"
	file := func(fields string) string { return "storage: {files: [{path: /a, " + fields + "}]}" }
	ignition := func(fields string) string { return "ignition: {version: 3.3.0, " + fields + "}" }
	for _, c := range []struct{ sections, pre, post string }{
		{file(`mode: 420, contents: {source: "data:,a"}, append: [{source: ""}]`), "", ""},
		{"passwd: {users: []}, storage: {disks: []}, kernelArguments: {}", "", ""},
		{"passwd: {users: [{name: core}]}", "", "passwd.users" + move},
		{"passwd: {groups: [{name: core}]}", "", "passwd.groups" + move},
		{"kernelArguments: {shouldNotExist: [a]}", "", "kernelArguments.shouldNotExist" + move},
		{"storage: {disks: [{device: /dev/a}]}", "", "storage.disks" + move},
		{"storage: {raid: [{name: a, level: raid1, devices: [/dev/a]}]}", "", "storage.raid" + move},
		{"storage: {luks: [{name: a, device: /dev/a}]}", "", "storage.luks" + move},
		{"storage: {filesystems: [{device: /dev/a}]}", "", "storage.filesystems" + move},
		{ignition(`config: {merge: [{source: "https://a.example"}]}`), "", "ignition.config" + move},
		{ignition(`config: {replace: {source: "https://a.example"}}`), "config.replace: Forbidden: it would discard", "ignition.config" + move},
		{ignition(`proxy: {httpsProxy: "https://a.example"}`), "", "ignition.proxy" + move},
		{file(`contents: {source: "https://a.example/hunter2"}`), "", "files[0].contents.source: Forbidden: a PostApproval config fetches nothing"},
		{file(`append: [{source: "data:,"}, {source: "tftp://a.example"}]`), "", "files[0].append[1].source: Forbidden"},
		{file("user: {id: -1}"), "", "files[0].user.id"},
		{"storage: {files: [{path: /a}, {path: /a/b/c}]}", "", `files[1].path: Invalid value: it lies under "/a"`},
		{"storage: {directories: [{path: /}]}", "", "root directory"},
		{"storage: {directories: [{path: /var/lib/nodemoat}]}", "", "reserved"},
		{"storage: {directories: [{path: /var/lib/nodemoat2}]}", "", ""},
		{`storage: {files: [{path: "/a\0"}]}`, "", "no NUL"},
		{"storage: {files: [{path: /" + strings.Repeat("a", 256) + "}]}", "", "over 255"},
		{`systemd: {units: [{name: "../../a.service"}]}`, "", "units[0].name"},
		{`systemd: {units: [{name: "a.service\nenable b.service"}]}`, "", "units[0].name"},
		{`systemd: {units: [{name: a.service, dropins: [{name: ../a.conf}]}]}`, "", "dropins[0].name"},
		{`systemd: {units: [{name: 'var-a\x2db.mount'}, {name: "a@b:c.service"}, {name: a@.timer}]}`, "", ""},
		{"storage: {files: [{path: /etc/nodemoat/ca.crt}]}", "the join server writes", ""},
		{"systemd: {units: [{name: nodemoat-join.service, mask: true}]}", "give it only dropins", ""},
		{"systemd: {units: [{name: nodemoat-join.service, dropins: [{name: a.conf, contents: ''}]}]}", "", ""},

		{file("mod: 420"), "files[0].mod: Forbidden: spec 3.3.0 has no such field", "="},
		{file("Mode: 420"), "files[0].Mode: Forbidden", "="},
		{file("contents: {inline: hunter2}"), "contents.inline: Forbidden", "="},
		{file("mode: hunter2"), "files[0].mode: Invalid value: must be a whole number", "="},
		{file("contents: hunter2"), "files[0].contents: Invalid value: must be a map", "="},
		{file("overwrite: true"), "files[0].overwrite", "="},
		{file(`contents: {source: "data:hunter2"}`), "well-formed", "="},
		{file(`contents: {source: "data:,hunter2 %zz"}`), "well-formed", "="},
		{file(`contents: {source: "data:,hunter2", compression: gzip}`), "not a whole gzip stream", "="},
		{file(`contents: {source: "data:,hunter2", verification: {hash: sha256-` + strings.Repeat("0", 64) + "}}"), "do not have the hash", "="},
		{"storage: {files: [{path: /a/../../b}]}", "files[0].path", "="},
		{`systemd: {units: [{name: a.service, contents: "[Service]\nhunter2\n"}]}`, "systemd could not read it", "="},
		{`systemd: {units: [{name: a.service, contents: "[Service] hunter2\n"}]}`, "systemd could not read it", "="},
	} {
		version := "3.3.0"
		if strings.HasPrefix(c.sections, "ignition") {
			version = ""
		}
		if c.post == "=" {
			c.post = c.pre
		}
		wantError(t, "PreApproval "+c.sections, nodeconfig.Check(object(t, "a", pre, version, c.sections), nil).Err(), c.pre)
		wantError(t, "PostApproval "+c.sections, nodeconfig.Check(object(t, "a", post, version, c.sections), nil).Err(), c.post)
	}
}

func TestEveryFaultIsListed(t *testing.T) {
	c := nodeconfig.Check(object(t, "a", post, "3.3.0",
		`storge: {}, passwd: {users: [{name: a}]}, storage: {files: [{path: a}, {path: /b, contents: {source: "https://a.example"}}]}`), nil)
	var fields []string
	for _, err := range c.Errors {
		fields = append(fields, strings.TrimPrefix(err.Field, "spec.ignition."))
	}
	if want := []string{"storage.files[0].path", "storge", "passwd.users", "storage.files[1].contents.source"}; !slices.Equal(fields, want) {
		t.Errorf("got %q, want %q", fields, want)
	}
	wantError(t, "summary", c.Err(), "; and 1 more")
}

func TestSecretContents(t *testing.T) {
	const empty = `{"ignition": {"version": "3.3.0"}}`
	for raw, want := range map[string]string{
		empty:                                   "",
		"\ufeff" + empty + " \r\n":              "",
		"":                                      "secret/keys[config.ign]: Invalid value: it is not valid JSON",
		"{\n\"a\":\nhunter2}":                   "not valid JSON at its line 3",
		`{"hunter2": 1, "hunter2": 2}`:          "repeats a key",
		`{"hunter2": 1}`:                        "starts with its spec version",
		`"hunter2"`:                             "must be a map",
		strings.Repeat("[", 100_000):            "Invalid value",
		empty + strings.Repeat(" ", 16<<20):     "larger than 16 MiB",
		empty[:len(empty)-1] + `, "passwd": 1}`: "secret/keys[config.ign].passwd: Invalid value: must be a map",
		empty[:len(empty)-1] + `, "storage": {"links": [{}` + strings.Repeat(",{}", 4096) + "]}}": "more than 4096",
	} {
		wantError(t, raw, inSecret([]byte(raw)).Err(), want)
	}
	object := &v1alpha1.NodeConfig{Spec: v1alpha1.NodeConfigSpec{SecretRef: &v1alpha1.SecretKey{Name: "keys", Key: "other"}}}
	wantError(t, "no Secret", nodeconfig.Check(object, nil).Err(), `there is no Secret "keys"`)
	wantError(t, "no entry", nodeconfig.Check(object, &corev1.Secret{}).Err(), `has no entry "other"`)
}

func TestDecompressionIsBounded(t *testing.T) {
	bomb := dataURL(strings.Repeat(zipped(strings.Repeat("\x00", 1<<20)), 65))
	c := nodeconfig.Check(object(t, "a", post, "3.3.0", `storage: {files: [{path: /a, contents: {compression: gzip, source: "`+bomb+`"}}]}`), nil)
	wantError(t, "bomb", c.Err(), "more than 64 MiB")
}

func TestSelect(t *testing.T) {
	config := func(name string, phase v1alpha1.ConfigPhase, selector string) *nodeconfig.Config {
		o := object(t, name, phase, "3.3.0", "")
		must(t, yaml.UnmarshalStrict([]byte(selector), &o.Spec.Selector))
		return nodeconfig.Check(o, nil)
	}
	broken := config("broken", post, "{matchExpressions: [{key: pool, operator: Is}]}")
	wantError(t, "broken selector", broken.Err(), "spec.selector.matchExpressions[0].operator")
	configs := []*nodeconfig.Config{
		config("own", post, "{matchLabels: {pool: a}}"), config("other", post, "{matchLabels: {pool: b}}"), config("public", pre, "null"),
		config("empty", post, "{}"), config("absent", "", "null"), broken,
	}
	// The labels for the Node are not the identity's.
	identity := &v1alpha1.NodeIdentity{Spec: v1alpha1.NodeIdentitySpec{Labels: map[string]v1alpha1.LabelValue{"pool": "b"}}}
	identity.Labels = map[string]string{"pool": "a"}
	var names []string
	for _, c := range nodeconfig.Select(configs, identity, post) {
		names = append(names, c.Name)
	}
	if want := []string{"absent", "broken", "empty", "own"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}

func FuzzCheck(f *testing.F) {
	for _, sections := range []string{
		`storage: {files: [{path: /a, contents: {source: "data:,a"}, append: [{compression: gzip, source: "` + dataURL(zipped("a")) + `"}]}]}`,
		`storage: {links: [{path: /a, target: b, hard: true}], luks: [{name: a, device: /a, clevis: {tpm2: true}}], disks: [{device: /a, partitions: [{number: 1}]}]}`,
		`systemd: {units: [{name: a@b.service, enabled: true, contents: "[A]\nb=c"}]}, passwd: {users: [{name: a}]}`,
	} {
		f.Add(object(f, "a", post, "3.3.0", sections).Spec.Ignition.Raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		spec := v1alpha1.NodeConfigSpec{Phase: pre, Ignition: &runtime.RawExtension{Raw: raw}}
		if c := nodeconfig.Check(&v1alpha1.NodeConfig{Spec: spec}, nil); c.Err() == nil {
			_, err := nodeconfig.Render([]*nodeconfig.Config{c}, noAdditions, 0)
			must(t, err)
		}
		if c := inSecret(raw); c.Err() == nil {
			_, err := nodeconfig.Bundle([]*nodeconfig.Config{c})
			must(t, err)
		}
	})
}
