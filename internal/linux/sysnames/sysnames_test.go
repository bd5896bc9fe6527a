package sysnames

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNumbers(t *testing.T) {
	for name, want := range map[string]int{"read": unix.SYS_READ, "openat": unix.SYS_OPENAT, "mseal": unix.SYS_MSEAL} {
		if got, ok := Number(name); !ok || got != want || Name(want) != name {
			t.Errorf("Number(%q) = %d, %t and Name(%d) = %q", name, got, ok, want, Name(want))
		}
	}
	// 400 lies in the gap that both tables have.
	for nr, want := range map[int]string{-1: "-1", 400: "400", 1 << 30: "1073741824"} {
		if got := Name(nr); got != want {
			t.Errorf("Name(%d) = %q, want %q", nr, got, want)
		}
	}
}

func TestKnown(t *testing.T) {
	for name, want := range map[string]bool{"open": true, "openat": true, "opne": false, "": false} {
		if Known(name) != want || slices.Contains(All(), name) != want {
			t.Errorf("%q: want known to be %t", name, want)
		}
		if _, ok := Number(name); ok && !want {
			t.Errorf("%q has a number", name)
		}
	}
}
