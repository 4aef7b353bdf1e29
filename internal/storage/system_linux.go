package storage

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// kernelBoot is empty if it is not known, and then matches no other.
func kernelBoot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

func allocate(file *os.File, size int64) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, size)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return file.Truncate(size)
	}
	return os.NewSyscallError("fallocate", err)
}

// diskSpace is that of the disk on which a path is.
func diskSpace(path string) (free, total uint64) {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return math.MaxUint64, math.MaxUint64
	}
	return fs.Bavail * uint64(fs.Bsize), fs.Blocks * uint64(fs.Bsize)
}
