package filetree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const uid = 61001

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

func write(t *testing.T, path string, size int) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, make([]byte, size), 0o644))
	return path
}

func removeWhole(t *testing.T, top string) int64 {
	t.Helper()
	freed, err := Remove(t.Context(), top)
	must(t, err)
	if _, err := os.Lstat(top); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("it is still there: %v", err)
	}
	return freed
}

func TestWhatIsMeasuredIsFreed(t *testing.T) {
	top := t.TempDir() + "/top"
	const size = 1 << 20
	big := write(t, top+"/a/big", size)
	must(t, os.Link(big, top+"/second"), os.Link(big, top+"/a/third"), os.Link(big, top+"/a/fourth"))
	must(t, unix.Mkfifo(top+"/fifo", 0o600))
	for i := range 2*batch + 1 {
		write(t, fmt.Sprint(top, "/many/", i), 0)
	}
	measured, err := Size(t.Context(), top)
	must(t, err)
	if freed := removeWhole(t, top); freed != measured || freed < size || freed >= 2*size {
		t.Errorf("measured %d and freed %d, of a file of %d", measured, freed, size)
	}
	if freed := removeWhole(t, top+"/missing/too"); freed != 0 {
		t.Errorf("nothing freed %d", freed)
	}
}

func TestLinksAreNotFollowed(t *testing.T) {
	dir := t.TempDir()
	kept := write(t, dir+"/outside/kept", 1<<20)
	must(t, os.Mkdir(dir+"/top", 0o755), os.Symlink("../outside", dir+"/top/folder"), os.Symlink(kept, dir+"/top/file"),
		os.Symlink("outside", dir+"/link"))
	for _, top := range []string{dir + "/top", dir + "/link"} {
		if size, err := Size(t.Context(), top); err != nil || size >= 1<<20 {
			t.Errorf("%s measures %d: %v", top, size, err)
		}
		removeWhole(t, top)
	}
	_, err := os.Stat(kept)
	must(t, err)
}

func TestATreeDeeperThanAnyPath(t *testing.T) {
	top := t.TempDir() + "/top"
	must(t, os.Mkdir(top, 0o755))
	fd, err := unix.Open(top, unix.O_DIRECTORY, 0)
	must(t, err)
	name := strings.Repeat("d", 20)
	for range 2000 {
		must(t, unix.Mkdirat(fd, name, 0o755))
		next, err := unix.Openat(fd, name, unix.O_DIRECTORY, 0)
		must(t, err, unix.Close(fd))
		fd = next
	}
	var before unix.Rlimit
	must(t, unix.Close(fd), unix.Getrlimit(unix.RLIMIT_NOFILE, &before))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: before.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &before)) }()
	removeWhole(t, top)
}

// Go's module cache has read-only folders, and overlayfs leaves entries of root's among the user's.
func TestClosedFoldersOfSeveralOwners(t *testing.T) {
	needRoot(t)
	top := t.TempDir() + "/top"
	write(t, top+"/read-only/roots/closed/file", 1)
	must(t, unix.Mknod(top+"/read-only/whiteout", unix.S_IFCHR, 0))
	for name, mode := range map[string]uint32{"": 0o1500, "/read-only": 0o555, "/read-only/roots/closed": 0} {
		must(t, os.Chown(top+name, uid, uid), unix.Chmod(top+name, mode))
	}
	_, err := Size(t.Context(), top)
	must(t, err)
	if info, err := os.Stat(top + "/read-only"); err != nil || info.Mode().Perm() != 0o555 {
		t.Errorf("measuring changed a mode: %v, %v", info, err)
	}
	removeWhole(t, top)
}

func TestMountsAreNotEntered(t *testing.T) {
	needRoot(t)
	dir := t.TempDir()
	kept := write(t, dir+"/outside/kept", 1<<20)
	other := write(t, dir+"/top/other/file", 1)
	runtime.LockOSThread() // for good, since the thread gets mounts of its own
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("cannot make a mount namespace:", err)
	}
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), os.Mkdir(dir+"/top/mount", 0o755))
	must(t, unix.Mount(dir+"/outside", dir+"/top/mount", "", unix.MS_BIND, ""))
	defer func() { must(t, unix.Unmount(dir+"/top/mount", 0)) }()
	for _, top := range []string{dir + "/top", dir + "/top/mount"} {
		if freed, err := Remove(t.Context(), top); !errors.Is(err, errMount) || freed >= 1<<20 {
			t.Errorf("%s: freed %d: %v", top, freed, err)
		}
	}
	_, err := os.Stat(kept)
	must(t, err)
	if _, err := os.Stat(other); err == nil {
		t.Error("what is beside the mount stayed")
	}
}

// meddler acts whenever the walk looks whether it should stop.
type meddler struct {
	context.Context
	meddle func()
}

func (m meddler) Err() error {
	m.meddle()
	return nil
}

func TestAFolderThatIsMovedAwayLeadsNowhereElse(t *testing.T) {
	dir := t.TempDir()
	file := write(t, dir+"/top/a/b/file", 1)
	kept := write(t, dir+"/outside/a/kept", 1)
	_, err := Remove(meddler{t.Context(), func() {
		if _, err := os.Stat(file); err != nil { // so the walk is in b
			_ = os.Rename(dir+"/top/a/b", dir+"/outside/a/b")
		}
	}}, dir+"/top")
	if !errors.Is(err, errMoved) {
		t.Errorf("got %v", err)
	}
	_, err = os.Stat(kept)
	must(t, err)
}
