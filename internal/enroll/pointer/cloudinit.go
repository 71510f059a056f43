package pointer

import (
	"fmt"
	"path"

	"sigs.k8s.io/yaml"

	"nodemoat/internal/enroll"
)

const fetchScript = "/etc/nodemoat/fetch.sh"

type cloudConfig struct {
	Files    []cloudFile `json:"write_files"`
	Commands [][]string  `json:"runcmd"`
}

type cloudFile struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Content     string `json:"content"`
}

// CloudInit is user data that fetches the program with curl, and runs join.
func (t Target) CloudInit() ([]byte, error) {
	config := cloudConfig{Commands: [][]string{
		{"systemctl", "daemon-reload"},
		{"systemctl", "enable", enroll.UnitName},
		{"systemctl", "start", "--no-block", enroll.UnitName},
	}}
	for _, f := range append(t.files(),
		file{fetchScript, t.fetch(), 0o644},
		file{"/etc/systemd/system/" + enroll.UnitName, t.unit("ExecStartPre=/bin/sh " + fetchScript + "\n"), 0o644},
	) {
		config.Files = append(config.Files, cloudFile{f.path, fmt.Sprintf("%04o", f.mode), f.text})
	}
	text, err := yaml.Marshal(config)
	if err != nil {
		return nil, fmt.Errorf("encoding the cloud-config: %w", err)
	}
	return append([]byte("#cloud-config\n"), text...), nil
}

// fetch keeps the token out of the list of processes, and half a program out of its place.
func (t Target) fetch() string {
	curl := "curl"
	if t.Token != "" {
		curl = "sed 's/^/Authorization: Bearer /' " + enroll.TokenFile + " | curl --header @-"
	}
	return fmt.Sprintf(`set -eu
[ ! -x %[1]s ] || exit 0
command -v curl >/dev/null || { echo 'nodemoat needs curl' >&2; exit 1; }
mkdir -p %[2]s
until %[3]s --fail --silent --show-error --globoff \
  --connect-timeout 30 --speed-time 60 --cacert %[4]s --output %[1]s.part '%[5]s'
do sleep 5; done
chmod 755 %[1]s.part
sync %[1]s.part
mv %[1]s.part %[1]s
`, enroll.BinaryFile, path.Dir(enroll.BinaryFile), curl, enroll.CAFile, string(t.Server)+BinaryPath)
}
