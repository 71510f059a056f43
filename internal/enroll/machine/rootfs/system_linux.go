package rootfs

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func describe(info fs.FileInfo) *Entry {
	stat := info.Sys().(*syscall.Stat_t)
	return &Entry{
		Mode: info.Mode(), UID: int(stat.Uid), GID: int(stat.Gid), Size: info.Size(),
		Device: uint64(stat.Dev), Inode: stat.Ino, //nolint:unconvert // Dev has 32 bits on some processors.
	}
}

func isReadOnly(file *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
}

// isMountRoot is false before Linux 5.8, which cannot tell.
func isMountRoot(file *os.File) bool {
	var stat unix.Statx_t
	return unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// copyLabel does nothing where there are no labels, or they cannot be set.
func copyLabel(from, to *os.File) {
	const attribute = "security.selinux"
	label := make([]byte, 4096)
	if size, err := unix.Fgetxattr(int(from.Fd()), attribute, label); err == nil {
		_ = unix.Fsetxattr(int(to.Fd()), attribute, label[:size], 0)
	}
}

func hasACL(file *os.File) bool {
	_, err := unix.Fgetxattr(int(file.Fd()), "system.posix_acl_access", nil)
	return err == nil
}
