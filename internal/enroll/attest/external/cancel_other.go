//go:build !unix

package external

import "os/exec"

// cancelWithChildren needs process groups. Without them only the command itself ends.
func cancelWithChildren(*exec.Cmd) {}
