package broker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

// tree is a folder of awkward names, and a call with which to resolve them.
type tree struct {
	*call
	root string
	fd   int
}

func newTree(t *testing.T) tree {
	t.Helper()
	root := tempDir(t) + "/root"
	must(t, os.MkdirAll(root+"/dir/sub", 0o700))
	for _, name := range []string{"file", "dir/file", "named (deleted)"} {
		must(t, os.WriteFile(root+"/"+name, nil, 0o600))
	}
	links := map[string]string{
		"to-file": "file", "to-dir": "dir", "to-sub": "dir/sub", "absolute": root + "/dir", "to-link": "to-file",
		"dir/up": "..", "dir/back": "../file", "dir-slash": "dir/", "file-slash": "file/", "dangling": "missing",
		"dangling-far": "missing/x", "loop": "loop", "ping": "pong", "pong": "ping", "chain0": "file",
	}
	for i := range maxLinks { // chain39 is the longest that can be followed
		links[fmt.Sprint("chain", i+1)] = fmt.Sprint("chain", i)
	}
	for name, target := range links {
		must(t, os.Symlink(target, root+"/"+name))
	}
	c, _ := trapped(t, testBroker(t, Plan{}), unix.SYS_SYNCFS, func() error { return unix.Syncfs(noFD) })
	return tree{c, root, hold(t, root)}
}

func hold(t *testing.T, path string) int {
	t.Helper()
	fd, err := unix.Open(path, pathOnly, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

// compare checks that the resolver comes to the same file, or the same error, as the kernel's open.
func (tr tree) compare(t *testing.T, text string, flags int) {
	t.Helper()
	defer tr.release()
	o := opening{flags: flags}
	p, got := tr.resolve(name{text, tr.fd}, o.lastLink())
	if got == nil && (flags&unix.O_PATH == 0 || !p.is(unix.S_IFLNK)) { // O_PATH can open a symlink itself
		got = o.check(&p)
	}
	fd, want := tr.keep(unix.Openat(tr.fd, text, flags|unix.O_CLOEXEC, 0o600))
	if !errors.Is(got, want) {
		t.Errorf("%q with flags %#o: got %v, and the kernel %v", text, flags, got, want)
	}
	if got != nil || want != nil {
		return
	}
	path, err := os.Readlink(linkTo(fd))
	must(t, err)
	var stat unix.Stat_t
	must(t, unix.Fstat(fd, &stat))
	if p.path != path || p.exists() && !sameFile(&p.stat, &stat) {
		t.Errorf("%q with flags %#o: got %s, and the kernel %s", text, flags, p.path, path)
	}
	if !p.exists() {
		must(t, os.Remove(path))
	}
}

func TestResolveAgreesWithTheKernel(t *testing.T) {
	tr := newTree(t)
	names := strings.Fields(`. .. file dir dir//file ./dir/./sub dir/sub/../file missing missing/x missing/../file
		to-file to-dir to-sub absolute to-link dir/up dir/back dir/up/dir/up/to-file to-sub/../file dir-slash file-slash
		dangling dangling-far loop ping chain38 chain39 chain40 to-dir/../chain39`)
	names = append(names, "named (deleted)")
	tr.compare(t, strings.Repeat("n", 256), unix.O_CREAT)
	for _, start := range []string{"", "/.." + tr.root + "/"} {
		for _, middle := range names {
			for _, end := range []string{"", "/", "//", "/.", "/..", "/file", "/new"} {
				for _, flags := range []int{
					unix.O_PATH, unix.O_PATH | unix.O_NOFOLLOW, unix.O_NOFOLLOW, unix.O_DIRECTORY,
					unix.O_CREAT, unix.O_CREAT | unix.O_EXCL, unix.O_CREAT | unix.O_NOFOLLOW,
				} {
					if middle != ".." || end == "" { // nothing is to be made above the tree
						tr.compare(t, start+middle+end, flags)
					}
				}
			}
		}
	}
}

func TestResolveFollowsTheCallersLinksInProc(t *testing.T) {
	tr := newTree(t)
	file := hold(t, tr.root+"/file")
	for _, text := range []string{
		"/", "/proc/self", "/proc/self/", "/proc/self/cwd", "/proc/self/exe", "/proc/self/exe/", "/proc/mounts",
		"/proc/self/root" + tr.root + "/to-file", "/proc/self/fd/999999", "/proc/self/fd/00",
		linkTo(file), linkTo(file) + "/", linkTo(tr.fd) + "/to-dir/file", linkTo(tr.fd) + "/..",
		fmt.Sprint("/dev/fd/", file),
	} {
		tr.compare(t, text, unix.O_PATH)
		tr.compare(t, text, unix.O_PATH|unix.O_NOFOLLOW)
	}
	tr.compare(t, fmt.Sprint("/proc/thread-self/fd/", file), unix.O_PATH)
	p, err := tr.resolve(name{text: "/proc/thread-self"}, follow)
	if want := fmt.Sprintf("/proc/%d/task/%d", os.Getpid(), tr.Thread); err != nil || p.path != want {
		t.Errorf("got %s, %v; want the caller's thread, %s", p.path, err, want)
	}
}

func TestResolveNamesAFileThatHasNoName(t *testing.T) {
	tr := newTree(t)
	deleted := hold(t, tr.root+"/file")
	must(t, os.Remove(tr.root+"/file"))
	memfd, err := tr.keep(unix.MemfdCreate("file", unix.MFD_CLOEXEC))
	must(t, err)
	socket, err := tr.keep(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	must(t, err)
	named := hold(t, tr.root+"/named (deleted)")
	paths := map[int]string{deleted: tr.root + "/file", named: tr.root + "/named (deleted)", memfd: "", socket: ""}
	for fd, want := range paths {
		if p, err := tr.resolve(name{text: linkTo(fd)}, follow); err != nil || p.path != want || !p.held {
			t.Errorf("got %q, %v, held: %v; want %q", p.path, err, p.held, want)
		}
	}
}

func TestResolveRefusesAnOutsider(t *testing.T) {
	tr := newTree(t)
	outsider := exec.Command("cat")
	stdin, err := outsider.StdinPipe()
	must(t, err)
	must(t, outsider.Start())
	folder := fmt.Sprint("/proc/", outsider.Process.Pid)
	must(t, os.Symlink(folder, tr.root+"/outsider"))
	for _, text := range []string{folder, folder + "/status", folder + "/root" + tr.root, "outsider/fd/0"} {
		_, err := tr.resolve(name{text, tr.fd}, follow)
		if _, ok := errors.AsType[outsiderError](err); !ok {
			t.Errorf("%s: got %v", text, err)
		}
	}
	stdin.Close()
	must(t, outsider.Wait())
}

// The short way of opening takes a name for its own resolved path, and relies on openat2 to refuse any other.
func TestDirectOpenFollowsNoLink(t *testing.T) {
	tr := newTree(t)
	for text, want := range map[string]error{
		"dir/file": nil, "to-file": unix.ELOOP, "to-dir/file": unix.ELOOP, "dangling": unix.ELOOP,
		linkTo(tr.fd) + "/file": unix.ELOOP, fmt.Sprintf("/proc/%d/fd/%d/file", os.Getpid(), tr.fd): unix.ELOOP,
	} {
		if _, err := tr.keep(opening{unix.O_CREAT, 0o600}.at(tr.fd, text)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", text, err, want)
		}
	}
}
