//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// hungMount shows a folder through FUSE, and can leave chosen lookups and closes unanswered until the test ends.
type hungMount struct {
	fuse.RawFileSystem
	dir     string
	hangs   atomic.Pointer[func(thread int, name string) bool]
	waiting atomic.Int32
	ended   chan struct{}
	release func()
}

// mountHung shows ~/real at ~/mnt.
func mountHung(c *harness.Case) *hungMount {
	if _, err := os.Stat("/dev/fuse"); err != nil {
		c.Must(exec.Command("modprobe", "fuse").Run())
	}
	root, err := fs.NewLoopbackRoot(filepath.Join(c.Home, "real"))
	c.Must(err)
	m := &hungMount{RawFileSystem: fs.NewNodeFS(root, &fs.Options{}), dir: c.Home + "/mnt", ended: make(chan struct{})}
	m.release = sync.OnceFunc(func() { close(m.ended) })
	c.Must(os.Mkdir(m.dir, 0o755))
	server, err := fuse.NewServer(m, m.dir, &fuse.MountOptions{AllowOther: true, DirectMountStrict: true})
	c.Must(err)
	go server.Serve()
	c.Must(server.WaitMount())
	c.Cleanup(func() {
		m.release()
		c.Must(syscall.Unmount(m.dir, syscall.MNT_DETACH))
	})
	return m
}

func (m *hungMount) hang(thread uint32, name string) {
	if hangs := m.hangs.Load(); hangs != nil && (*hangs)(int(thread), name) {
		m.waiting.Add(1)
		<-m.ended
	}
}

func (m *hungMount) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	m.hang(in.Pid, name)
	return m.RawFileSystem.Lookup(cancel, in, name, out)
}

func (m *hungMount) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	m.hang(in.Pid, "")
	return m.RawFileSystem.Flush(cancel, in)
}

// hangFor makes the mount hang for one process. To a daemon that is a mount which has failed just after the
// sandbox used it.
func (m *hungMount) hangFor(pid int) {
	m.hangs.Store(new(func(thread int, _ string) bool {
		_, err := os.Stat(proc.Path(pid, "task/"+strconv.Itoa(thread)))
		return err == nil
	}))
}

func (m *hungMount) await(c *harness.Case, lookups int32) {
	c.Helper()
	c.Until("a lookup to hang", func() bool { return m.waiting.Load() >= lookups })
}

// othersWork shows that another user's sandbox starts, is recorded and ends, and that root can read the log.
func othersWork(t *testing.T, d *rig.Daemon) {
	t.Helper()
	other, root := harness.UserOf(t, d, rig.OtherUID), harness.UserOf(t, d, 0)
	other.Refused("", "cat ../notes.txt")
	wantText(root, root.OK(root.Ctl("events", "--denied")), other.Home+"/notes.txt")
}

func TestAHungMountHoldsUpNobodysEvents(t *testing.T) {
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Write("../real/secret", "")
	c.Write("../real/asked/file", "")
	mount := mountHung(c)
	c.Plain("cat ~/mnt/secret; touch ~/mnt/asked/spare; rm ~/mnt/asked/spare")
	c.Must(d.Start())
	deleter := c.Shell("files: {read: [~/mnt/asked], ask: [~/mnt/asked]}")
	reading := harness.UserOf(t, d, rig.UID)
	reader := reading.Shell("")
	mount.hangFor(d.PID())
	if reader.Succeeds("cat 2>&- "+mount.dir+"/secret") || deleter.Succeeds("rm -f ~/mnt/asked/file 2>&-") {
		t.Fatal("the rules do not hold")
	}
	mount.await(c, 1)
	othersWork(t, d)
	// Its own events are late, and no more.
	reading.Denied(audit.File, "mnt/secret")
	c.Denied(audit.File, "mnt/asked/file")
	c.OK(c.Ctl("kill", c.Sandbox))
}

func TestAHungMountHoldsUpNoRestart(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Write("../real/one/file", "")
	c.Write("../real/two/file", "")
	mount := mountHung(c)
	c.Must(d.Start())
	s := c.Shell("grants: all")
	mount.hangFor(d.PID())
	grant := c.Ctl("grant", c.Sandbox, "--allow-read", mount.dir+"/one")
	run := c.Ctl("run", "--allow-read", mount.dir+"/two", "--", "true")
	c.Start(grant)
	c.Start(run)
	mount.await(c, 2)
	othersWork(t, d)

	// The daemon cannot even exit, since two of its threads are in the mount.
	c.Must(syscall.Kill(d.PID(), syscall.SIGTERM))
	if c.Wait(grant) == 0 || c.Wait(run) == 0 {
		t.Error("a request succeeded without its paths")
	}
	c.Must(d.Start())
	othersWork(t, d)
	engineHolds(c, s, "after the restart")
	if !s.Succeeds("agentctl explain") {
		t.Error("the sandbox's own socket does not work")
	}
}

func TestAToolOnAHungMountHoldsUpNobody(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(os.Chmod(c.Write("../real/tool", "#!/bin/sh\necho called\n"), 0o755))
	mount := mountHung(c)
	c.Must(d.Start())
	s := c.Shell("tools: {slow: {command: [" + mount.dir + "/tool], timeout: 5m}}")
	mount.hangs.Store(new(func(_ int, name string) bool { return name == "tool" }))
	s.Succeeds("agentctl call slow >answer &")
	mount.await(c, 1)
	// A request this large makes the daemon collect garbage, for which all of its threads must stop.
	answer := make(chan error, 1)
	go func() {
		_, err := api.NewClient(d.Socket).Create(api.CreateMessage{Name: strings.Repeat("x", 8<<20)})
		answer <- err
	}()
	c.Until("an answer", func() bool { return len(answer) > 0 })
	if err := <-answer; !api.BadRequest.Is(err) {
		t.Errorf("the request got %.100v", err)
	}
	othersWork(t, d)
	mount.release()
	c.Until("the tool's answer", func() bool { return c.Plain("cat answer") == "called\n" })
}

func TestAFileThatIsNamedAsTheListenerIsNotTouched(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Write("../real/file", "")
	mount := mountHung(c)
	c.Must(d.Start())
	launcher := c.StartShell(c.Command("setpriv", "--no-new-privs", "sh", "-c", "exec sh 7<~/mnt/file"))
	pid, client := launcher.Process.Pid, api.NewClient(d.Socket)
	joined, err := client.Create(api.CreateMessage{JoinMessage: api.JoinMessage{PID: pid, Mode: api.Launch}})
	c.Must(err)
	mount.hangFor(d.PID())
	answer := make(chan error, 1)
	go func() {
		_, err := client.Listener(joined.Sandbox.ID, api.ListenerMessage{PID: pid, FD: 7})
		answer <- err
	}()
	c.Until("an answer", func() bool { return len(answer) > 0 || mount.waiting.Load() > 0 })
	if mount.waiting.Load() > 0 {
		t.Fatal("the daemon waits for the file")
	}
	if err := <-answer; !api.BadRequest.Is(err) {
		t.Errorf("got %v", err)
	}
	othersWork(t, d)
}
