//go:build node

package apply_test

import (
	"strings"
	"syscall"
	"testing"

	"nodemoat/internal/testcluster/isolation"
)

func runTests(m *testing.M) int { return isolation.Main(m) }

// A kubelet binds local volumes and sub-paths from the very file system that they are mounted on.
func TestOverwritingStopsAtABindMount(t *testing.T) {
	const overwrite = "storage: {directories: [{path: /srv, overwrite: true}]}"
	m := newMachine(t, "disks/volume/data = data", "srv/pods/volume/")
	must(t, syscall.Mount(m.dir+"/disks/volume", m.dir+"/srv/pods/volume", "", syscall.MS_BIND, ""))
	_, err := m.run(overwrite, nil, nil)
	must(t, syscall.Unmount(m.dir+"/srv/pods/volume", 0))
	if err == nil || !strings.Contains(err.Error(), "/srv/pods/volume is a mount point") {
		t.Errorf("got %v", err)
	}
	m.holds(map[string]string{"/disks/volume/data": "data"})

	m.apply(overwrite)
	m.holds(map[string]string{"/disks/volume/data": "data", "/srv/pods": "absent"})
}
