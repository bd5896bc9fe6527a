//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestAViewSurvivesTheDaemon(t *testing.T) {
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	sh := c.Shell("")
	sandbox := c.Sandbox
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		d.Stop(signal)
		word := strconv.Itoa(int(signal))
		if !sh.Succeeds("echo " + word + " | tee /tmp/f ~/.cache/f") {
			t.Fatal("the view does not work without a daemon")
		}
		c.Must(d.Start())
		joined := c.OK(c.Ctl("exec", sandbox, "--", "cat", "/tmp/f"))
		beside := c.Allowed("", "cat ~/.cache/f; echo second >~/.cache/g")
		if joined != word+"\n" || beside != joined || !sh.Succeeds("grep second ~/.cache/g && rm ~/.cache/g") {
			t.Errorf("after signal %s: exec saw %q, and a new sandbox %q", word, joined, beside)
		}
	}
}

func TestAViewFollowsTheHostsMountsAndPassesNoneBack(t *testing.T) {
	c := harness.New(t)
	// The rig's mounts are private, so this stands for a host whose mounts are shared, as under systemd.
	disk := filepath.Join(c.Home, "disk")
	c.Plain("mkdir ~/disk")
	c.Must(unix.Mount("tmpfs", disk, "tmpfs", 0, "uid="+strconv.Itoa(c.UID)))
	defer func() { c.Must(unix.Unmount(disk, unix.MNT_DETACH)) }()
	c.Must(unix.Mount("", disk, "", unix.MS_SHARED, ""))
	c.Plain("cd ~/disk; mkdir -p later scratch/real/later; echo theirs >scratch/f")
	sh := c.Shell("files: {read: [~/disk/later], scratch: [~/disk/scratch], write: [~/disk/scratch/real]}")
	if got := c.Plain("cat ~/disk/scratch/f"); got != "theirs\n" || sh.Succeeds("cat ~/disk/scratch/f") {
		t.Errorf("the view and the host are not apart: %q", got)
	}
	later := filepath.Join(disk, "scratch/real/later")
	c.Must(unix.Mount("tmpfs", later, "tmpfs", 0, ""))
	c.Plain("echo new >" + later + "/f")
	if !sh.Succeeds("grep new " + later + "/f") {
		t.Error("a later mount does not show")
	}
	c.Must(unix.Unmount(later, 0))
	if sh.Succeeds("test -e " + later + "/f") {
		t.Error("the view keeps what the host has unmounted")
	}
}

func TestAViewThatCannotBeBuiltStopsTheStart(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	shared := c.Write("../shared.yaml", "version: 1\nview: shared")
	for _, test := range []struct{ command, cause, remedy string }{
		{"setpriv --no-new-privs agentctl run", "no_new_privs", "view: shared"},
		{"agentctl run --policy " + c.Write("../etc.yaml", "version: 1\nfiles: {cache: [/etc]}"), "/etc", "name a"},
	} {
		r := c.Do(c.Command("sh", "-c", test.command+" -- touch ran"))
		if r.Status != 125 || !strings.Contains(r.Err, test.cause) || !strings.Contains(r.Err, test.remedy) {
			t.Errorf("%s: got %+v", test.command, r)
		}
	}
	c.Plain("test ! -e ran; setpriv --no-new-privs agentctl run --policy " + shared + " -- touch ran; test -e ran")
}

func TestTheDoorLeavesTheCommandAsItsCallerWas(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const look = "sh -c 'ulimit -s; cat /proc/self/personality; pwd; ls /proc/self/fd; grep CapPrm /proc/self/status'"
	const caller = "mkdir sub; cd sub; ulimit -s 65536; "
	// One shell starts both, since it may have inherited a descriptor that another test had open just then.
	both := c.Plain(caller + "setarch -R " + look + "; echo --; setarch -R agentctl run --workspace .. -- " + look)
	if plain, confined, _ := strings.Cut(both, "--\n"); plain != confined {
		t.Errorf("got %q, want %q", confined, plain)
	}
}

func TestTheDoorOpensOnlyForTheDaemon(t *testing.T) {
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	door, err := api.NewClient(d.Socket).Door()
	c.Must(err)

	// Its parent can neither take the socket that it waits on, nor make it go on by any other.
	c.Plain(harness.Python(`import ctypes, errno, os, socket, struct, subprocess
ours, theirs = socket.socketpair()
shell = os.open('/bin/sh', os.O_RDONLY)
door = subprocess.Popen(['` + door.Program + `', str(shell), str(theirs.fileno())], pass_fds=[shell, theirs.fileno()])
end, = struct.unpack('i', ours.recv(4))
libc = ctypes.CDLL(None, use_errno=True)
assert libc.syscall(438, os.pidfd_open(door.pid), end, 0) == -1 and ctypes.get_errno() == errno.EPERM
assert 'NoNewPrivs:\t1' in open(f'/proc/{door.pid}/status').read()
socket.send_fds(ours, [b'x'], [os.open('/proc/self/ns/' + n, os.O_RDONLY) for n in ('mnt', 'ipc')])
assert door.poll() is None
door.kill()`))

	kept, err := os.Open(door.Program)
	c.Must(err)
	defer kept.Close()
	if _, err := unix.Fgetxattr(int(kept.Fd()), "security.capability", nil); err != nil {
		t.Fatalf("the door has no capabilities: %v", err)
	}
	d.Stop(syscall.SIGTERM)
	_, stays := os.Stat(door.Program)
	if _, err := unix.Fgetxattr(int(kept.Fd()), "security.capability", nil); stays == nil || err != unix.ENODATA {
		t.Errorf("a privileged file outlasts the daemon: %v, %v", stays, err)
	}
}

func TestCheckAndRunSayWhatTheViewHides(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	script := strings.TrimSpace(c.Plain("f=$(mktemp -p /tmp); echo true >$f; chmod +x $f; $f; echo $f"))
	defer func() { c.Must(os.Remove(script)) }()
	for _, args := range [][]string{{"check", "read", script}, {"run", "--", script}} {
		if r := c.Do(c.Ctl(args...)); r.Status == 0 || !strings.Contains(r.Out+r.Err, "--allow-read") {
			t.Errorf("%q: got %+v", args, r)
		}
		c.OK(c.Ctl(append([]string{args[0], "--allow-read", script}, args[1:]...)...))
	}
}
