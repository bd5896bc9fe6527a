package landlock

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/identity"
)

// The main thread cannot end, so inDomain must not get it.
func init() { runtime.LockOSThread() }

func kernelABI(t *testing.T) int {
	t.Helper()
	abi, err := ABI()
	if err != nil {
		t.Skip(err)
	}
	return abi
}

// inDomain runs do on a thread that has entered d, and ends with it.
func inDomain(t *testing.T, d Domain, do func()) {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := identity.NoNewPrivileges()
		if err == nil {
			err = d.Enforce()
		}
		if err == nil {
			do()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

// tree makes the files in/file, out/file and out/single and the symlink link to out, and returns how to name them.
func tree(t *testing.T) func(name string) string {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	at := func(name string) string { return filepath.Join(top, name) }
	err = errors.Join(err, os.Mkdir(at("in"), 0o700), os.Mkdir(at("out"), 0o700), os.Symlink("out", at("link")))
	for _, name := range []string{"in/file", "out/file", "out/single"} {
		err = errors.Join(err, os.WriteFile(at(name), nil, 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func open(name string, flags int) error {
	file, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestADomainAllowsOnlyReadingAndDevices(t *testing.T) {
	at := tree(t)
	d := NewDomain(kernelABI(t), true)
	d.Roots = []Root{
		{Path: at("in")}, {Path: at("out/single")}, {Path: "/dev/null", Write: true},
		{Path: at("link")}, {Path: at("missing")}, {Path: at("in/file/beneath")}, // these allow nothing
	}
	inDomain(t, d, func() {
		expect(t, "read beneath a root", open(at("in/file"), os.O_RDONLY), nil)
		expect(t, "list a root", open(at("in"), os.O_RDONLY), nil)
		expect(t, "read a single file", open(at("out/single"), os.O_RDONLY), nil)
		expect(t, "write to a device", open("/dev/null", os.O_WRONLY), nil)
		expect(t, "read elsewhere", open(at("out/file"), os.O_RDONLY), unix.EACCES)
		expect(t, "list elsewhere", open(at("out"), os.O_RDONLY), unix.EACCES)
		expect(t, "write", open(at("in/file"), os.O_WRONLY), unix.EACCES)
		expect(t, "create", open(at("in/new"), os.O_CREATE), unix.EACCES)
		expect(t, "make a folder", os.Mkdir(at("in/new"), 0o700), unix.EACCES)
		expect(t, "make a symlink", os.Symlink("file", at("in/new")), unix.EACCES)
		expect(t, "delete", unix.Unlink(at("in/file")), unix.EACCES)
	})
	expect(t, "read on another thread", open(at("out/file"), os.O_RDONLY), nil)
}

func TestAReadDomainLeavesChangesAlone(t *testing.T) {
	if kernelABI(t) < 2 {
		t.Skip("this kernel's Landlock lacks REFER")
	}
	at := tree(t)
	d := NewReadDomain()
	d.Roots = []Root{{Path: at("in")}}
	inDomain(t, d, func() {
		expect(t, "read elsewhere", open(at("out/file"), os.O_RDONLY), unix.EACCES)
		expect(t, "write elsewhere", open(at("out/file"), os.O_WRONLY), nil)
		expect(t, "move to another folder", os.Rename(at("in/file"), at("out/moved")), nil)
	})
}

func TestAnAbsentDomainRefusesNothing(t *testing.T) {
	at := tree(t)
	inDomain(t, Domain{}, func() { expect(t, "write", open(at("out/file"), os.O_RDWR), nil) })
}

func TestTooManyDomainsAreExplained(t *testing.T) {
	d := NewDomain(kernelABI(t), false)
	inDomain(t, d, func() {
		var err error
		for range 16 {
			err = d.Enforce()
		}
		if err == nil || !strings.Contains(err.Error(), "16 Landlock domains") {
			t.Errorf("got %v", err)
		}
	})
}

func TestWhatEachABIHolds(t *testing.T) {
	for _, row := range []struct {
		abi                            int
		scopeSignals, signals, sockets bool
	}{{5, true, false, false}, {6, true, true, false}, {8, false, false, false}, {9, true, true, true}} {
		d := NewDomain(row.abi, row.scopeSignals)
		if d.Absent() || d.HoldsSignals() != row.signals || d.HoldsSockets() != row.sockets {
			t.Errorf("%+v: got %+v", row, d)
		}
	}
}
