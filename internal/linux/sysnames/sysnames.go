// Package sysnames knows the names of system calls without libseccomp, whose tables lag behind
// the kernel and need cgo.
package sysnames

import (
	"runtime"
	"slices"
	"strconv"
)

//go:generate ./generate.sh

func native() []string {
	if runtime.GOARCH == "arm64" {
		return arm64[:]
	}
	return amd64[:]
}

// Number returns the number of a call on this architecture, if it has one.
func Number(name string) (int, bool) {
	nr := slices.Index(native(), name)
	return nr, nr >= 0 && name != ""
}

// Name returns the name of a call on this architecture, or else its number in decimal.
func Name(nr int) string {
	if table := native(); nr >= 0 && nr < len(table) && table[nr] != "" {
		return table[nr]
	}
	return strconv.Itoa(nr)
}

// Known reports whether any supported architecture has the call, so that one policy serves all.
func Known(name string) bool {
	return name != "" && (slices.Contains(amd64[:], name) || slices.Contains(arm64[:], name))
}

// All returns the names for which Known is true, some twice.
func All() []string {
	return slices.DeleteFunc(slices.Concat(amd64[:], arm64[:]), func(name string) bool { return name == "" })
}

// Absent reports whether a call fails with ENOSYS in every sandbox, so that programs fall back to an
// older one. The flags of these are in memory, out of a filter's sight, and clone3 can name a cgroup.
func Absent(name string) bool { return name == "clone3" || name == "openat2" }

// Unfiltered reports whether the kernel makes a call without asking any filter.
func Unfiltered(name string) bool { return name == "uprobe" || name == "uretprobe" }
