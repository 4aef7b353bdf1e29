//go:build !linux

package storage

import (
	"math"
	"os"
)

// kernelBoot is not known here, so every crash is taken for a reboot.
func kernelBoot() string { return "" }

func allocate(file *os.File, size int64) error { return file.Truncate(size) }

func diskSpace(string) (free, total uint64) { return math.MaxUint64, math.MaxUint64 }
