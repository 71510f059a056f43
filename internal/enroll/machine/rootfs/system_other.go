//go:build !linux

package rootfs

import (
	"io/fs"
	"os"
)

// Machines run Linux. These only let the other commands build for other systems.

func describe(info fs.FileInfo) *Entry {
	entry := Own(info.Mode())
	entry.Size = info.Size()
	return &entry
}

func isReadOnly(*os.File) bool { return false }

func isMountRoot(*os.File) bool { return false }

func copyLabel(_, _ *os.File) {}

func hasACL(*os.File) bool { return false }
