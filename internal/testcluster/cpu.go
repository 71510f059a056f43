package testcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"nodemoat/internal/testcluster/assets"
)

// APIServerCPU is the user and system time that the API server has used so far. It needs Linux.
func (c *Cluster) APIServerCPU(t testing.TB) time.Duration {
	t.Helper()
	i := slices.IndexFunc(c.group.members, func(p *process) bool { return filepath.Base(p.cmd.Path) == assets.APIServer })
	if i < 0 {
		t.Fatal("the API server is not running")
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.group.members[i].cmd.Process.Pid))
	if err != nil {
		t.Fatal(err)
	}
	// Fields 14 and 15, counted from the end of field 2, a name that may hold spaces.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system time.Duration
	if _, err := fmt.Sscan(fields[11]+" "+fields[12], &user, &system); err != nil {
		t.Fatalf("reading the API server's CPU time: %v", err)
	}
	const tick = 10 * time.Millisecond
	return (user + system) * tick
}
