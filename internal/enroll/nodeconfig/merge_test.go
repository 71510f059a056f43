package nodeconfig_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/randfill"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/nodeconfig"
)

var noAdditions types.Config

func accept(version string) string {
	return nodeconfig.MediaType + ";version=" + version + ", */*;q=0.1"
}

func render(t testing.TB, client string, configs ...*nodeconfig.Config) (string, error) {
	t.Helper()
	version, err := nodeconfig.Accepted(accept(client))
	must(t, err)
	raw, err := nodeconfig.Render(configs, noAdditions, version)
	return string(raw), err
}

func TestAccepted(t *testing.T) {
	const kind = nodeconfig.MediaType
	for header, want := range map[string]string{
		accept("3.0.0"): "3.0.0", accept("3.3.0"): "3.3.0", accept("3.5.0"): "3.5.0",
		accept("3.6.0"): "3.5.0", accept("3.10.0"): "3.5.0", accept("4.0.0"): "3.5.0",
		accept("3.4.0-experimental"): "3.3.0",
		"":                           "3.x", "*/*": "3.x", "application/json": "3.x", kind: "3.x",
		strings.ToUpper(kind) + `; Version="3.2.0"`:                   "3.2.0",
		kind + "; version=2.4.0, " + kind + "; version=3.1.0; q=0.5":  "3.1.0",
		kind + "; version=3.4.0; q=0, " + kind + "; version=3.2.0":    "3.2.0",
		kind + "; version=2.2.0, " + kind + "; version=1; q=0.5, */*": "refused",
		accept("x"): "refused",
	} {
		version, err := nodeconfig.Accepted(header)
		got := version.String()
		if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", header, got, want)
		}
	}
}

func FuzzAccepted(f *testing.F) {
	f.Add(accept("3.3.0-a+b"))
	f.Fuzz(func(t *testing.T, header string) {
		if version, err := nodeconfig.Accepted(header); err == nil {
			_, err := nodeconfig.Render(nil, noAdditions, version)
			must(t, err)
		}
	})
}

func TestRenderMergesInNameOrderForAnOlderClient(t *testing.T) {
	configs := []*nodeconfig.Config{
		valid(t, "20", pre, "3.5.0", `storage: {files: [{path: /a, contents: {source: "data:,late"}}], luks: [{name: a, device: /dev/a, cex: {}, openOptions: []}]}`),
		valid(t, "10", pre, "3.0.0", `storage: {files: [{path: /a, mode: 0, overwrite: false, contents: {source: "data:,early"}}]},
			systemd: {units: [{name: a.service, enabled: false, dropins: [{name: a.conf, contents: ""}]}]}`),
	}
	additions := types.Config{Systemd: types.Systemd{Units: []types.Unit{{Name: "a.service", Enabled: new(true)}}}}
	version, _ := nodeconfig.Accepted(accept("3.3.0"))
	raw, err := nodeconfig.Render(configs, additions, version)
	must(t, err)
	const want = `{"ignition":{"version":"3.3.0"},"storage":{"files":[{"overwrite":false,"path":"/a","contents":{"source":"data:,late"},"mode":0}],` +
		`"luks":[{"device":"/dev/a","name":"a"}]},"systemd":{"units":[{"dropins":[{"contents":"","name":"a.conf"}],"enabled":true,"name":"a.service"}]}}`
	if _, report, err := v3_3.Parse(raw); string(raw) != want || err != nil || len(report.Entries) > 0 {
		t.Errorf("got  %s\nwant %s\n%v %v", raw, want, err, report)
	}
}

// Each row is something that a spec added.
func TestNothingIsDroppedForAnOlderClient(t *testing.T) {
	luks := func(fields string) string { return "storage: {luks: [{name: a, device: /dev/a, " + fields + "}]}" }
	contents := func(fields string) string { return "storage: {files: [{path: /a, contents: {" + fields + "}}]}" }
	for _, c := range []struct {
		minor           int
		sections, field string
	}{
		{1, contents(`source: "https://a.example", verification: {hash: sha256-` + strings.Repeat("0", 64) + "}"), "storage.files[0].contents.verification.hash"},
		{1, contents(`source: "https://a.example", httpHeaders: [{name: a, value: b}]`), "storage.files[0].contents.httpHeaders"},
		{2, contents(`source: "gs://a/b"`), "storage.files[0].contents.source"},
		{2, luks(""), "storage.luks"},
		{2, "passwd: {users: [{name: a, shouldExist: false}]}", "passwd.users[0].shouldExist"},
		{3, "kernelArguments: {shouldExist: [a]}", "kernelArguments"},
		{3, "storage: {filesystems: [{device: /dev/a, format: none}]}", "storage.filesystems[0].format"},
		{4, contents(`source: "arn:aws:s3:::a/b"`), "storage.files[0].contents.source"},
		{4, luks("discard: true"), "storage.luks[0].discard"},
		{4, luks(`clevis: {tang: [{url: "https://a.example", thumbprint: a, advertisement: "{}"}]}`), "storage.luks[0].clevis.tang[0].advertisement"},
		{5, luks("cex: {enabled: true}"), "storage.luks[0].cex"},
	} {
		needed, older := fmt.Sprintf("3.%d.0", c.minor), fmt.Sprintf("3.%d.0", c.minor-1)
		configs := []*nodeconfig.Config{valid(t, "base", pre, "3.5.0", "storage: {files: [{path: /base}]}"), valid(t, "new", pre, "3.5.0", c.sections)}
		_, err := render(t, older, configs...)
		wantError(t, c.sections, err, "up to "+older+`, and NodeConfig "new" needs a later one: spec.ignition.`+c.field+":")
		served, err := render(t, needed, configs...)
		must(t, err)
		if unasked, err := nodeconfig.Render(configs, noAdditions, 0); string(unasked) != served || !strings.Contains(served, needed) {
			t.Errorf("with no Accept got %s, %v; want %s", unasked, err, served)
		}
		wantError(t, "written as "+older, nodeconfig.Check(object(t, "a", pre, older, c.sections), nil).Err(), c.field)
	}
}

func TestMergedConfigsAreCheckedAgain(t *testing.T) {
	for _, c := range []struct{ a, b, want string }{
		{`files: [{path: /a, contents: {compression: gzip, source: "` + dataURL(zipped("a")) + `"}}]`, `files: [{path: /a, contents: {source: "data:,hunter2"}}]`,
			"merging NodeConfigs a and b gives an invalid config: storage.files[/a].contents.source: Invalid value: compression says gzip"},
		{"links: [{path: /a, target: /b}]", "files: [{path: /c}, {path: /a/b}]", "storage.files[/a/b]: "},
		{"files: [{path: /a, user: {id: 1}}]", "files: [{path: /a, user: {name: core}}]", "storage.files[/a].user: "},
		{"links: [{path: /a, target: /b}]", "files: [{path: /a}]", ""},
	} {
		both := func(phase v1alpha1.ConfigPhase) []*nodeconfig.Config {
			return []*nodeconfig.Config{valid(t, "a", phase, "3.3.0", "storage: {"+c.a+"}"), valid(t, "b", phase, "3.3.0", "storage: {"+c.b+"}")}
		}
		_, err := render(t, "3.3.0", both(pre)...)
		wantError(t, "Render "+c.b, err, c.want)
		_, err = nodeconfig.Bundle(both(post))
		wantError(t, "Bundle "+c.b, err, c.want)
	}
}

func TestOnlyValidConfigsOfThePhaseAreMerged(t *testing.T) {
	_, err := render(t, "3.3.0", valid(t, "keys", post, "3.3.0", ""))
	wantError(t, "a private config in public", err, `"keys" is not PreApproval`)
	_, err = render(t, "3.3.0", nodeconfig.Check(object(t, "a", pre, "3.3.0", "passwd: {users: [{name: a, passwordHash: hunter2}]}"), nil))
	wantError(t, "invalid", err, `NodeConfig "a" is invalid`)
	_, err = nodeconfig.Bundle([]*nodeconfig.Config{inSecret(nil)})
	wantError(t, "invalid", err, "is invalid")
}

func TestBundleDigests(t *testing.T) {
	bundle := func(first, second string, reboot bool, uid k8stypes.UID) enroll.Bundle {
		a := object(t, "a", post, "3.3.0", "storage: {files: [{path: "+first+"}]}")
		a.Spec.Reboot = reboot
		b := object(t, "b", post, "3.3.0", "storage: {files: [{path: "+second+"}]}")
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{UID: uid}, Data: map[string][]byte{"config.ign": b.Spec.Ignition.Raw}}
		b.Spec = v1alpha1.NodeConfigSpec{SecretRef: &v1alpha1.SecretKey{Name: "b"}}
		bundle, err := nodeconfig.Bundle([]*nodeconfig.Config{nodeconfig.Check(b, secret), nodeconfig.Check(a, nil)})
		must(t, err)
		return bundle
	}
	base := bundle("/a", "/b", true, "1")
	if len(base.Reboot) != 1 || base.Digest != bundle("/a", "/b", true, "1").Digest {
		t.Errorf("unsteady, or wrong reboots: %+v", base)
	}
	for about, c := range map[string]struct {
		enroll.Bundle
		sameReboot bool
	}{
		"the config that reboots": {bundle("/c", "/b", true, "1"), false},
		"the other":               {bundle("/a", "/c", true, "1"), true},
		"only reboot":             {bundle("/a", "/b", false, "1"), false},
		"only the salt":           {bundle("/a", "/b", true, "2"), true},
	} {
		if c.Digest == base.Digest || (c.Reboot["a"] == base.Reboot["a"]) != c.sameReboot {
			t.Errorf("changing %s gave %+v", about, c.Bundle)
		}
	}
	empty, err := nodeconfig.Bundle(nil)
	must(t, err)
	_, err = nodeconfig.ReadBundle(empty.Ignition)
	must(t, err)
}

// Ignition's checks run on half-filled entries, and a panic there would stop the join server.
func TestAnyShapeIsJudged(t *testing.T) {
	words := []string{"", "a", "/a", "/dev/a", "data:,a", "gzip", "https://a.example", "a@.service", "a.conf", "raid1", "ext4", "tpm2", "{}"}
	filler := randfill.NewWithSeed(1).NilChance(0.6).NumElements(1, 2).Funcs(
		func(text *string, c randfill.Continue) { *text = words[c.Intn(len(words))] },
		func(number *int, c randfill.Continue) { *number = c.Intn(3) })
	accepted := 0
	for i := range 1500 {
		var config types.Config
		filler.Fill([]any{&config.Ignition, &config.Passwd, &config.Systemd, &config.Storage.Disks, &config.Storage.Files,
			&config.Storage.Filesystems, &config.Storage.Links, &config.Storage.Luks, &config.Storage.Raid}[i%9])
		config.Ignition.Version = "3.5.0"
		o := object(t, "a", pre, "3.5.0", "")
		o.Spec.Ignition.Raw, _ = json.Marshal(config)
		if c := nodeconfig.Check(o, nil); c.Err() == nil {
			accepted++
			_, err := nodeconfig.Render([]*nodeconfig.Config{c}, noAdditions, 0)
			wantError(t, string(o.Spec.Ignition.Raw), err, "")
		}
	}
	if accepted < 100 || accepted > 1400 {
		t.Errorf("%d were accepted", accepted)
	}
}

func BenchmarkConfigs(b *testing.B) {
	for _, size := range []int{1 << 10, 1 << 20} {
		text := dataURL(strings.Repeat("key: some $value\n", size/24))
		o := object(b, "a", pre, "3.3.0", `storage: {files: [{path: /a, contents: {source: "`+text+`"}}]}`)
		configs := []*nodeconfig.Config{nodeconfig.Check(o, nil)}
		b.Run(fmt.Sprintf("Check/%dKiB", size>>10), func(b *testing.B) {
			for b.Loop() {
				must(b, nodeconfig.Check(o, nil).Err())
			}
		})
		b.Run(fmt.Sprintf("Render/%dKiB", size>>10), func(b *testing.B) {
			for b.Loop() {
				_, err := render(b, "3.3.0", configs...)
				must(b, err)
			}
		})
	}
}
