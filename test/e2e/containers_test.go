//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// container is a pid and a mount namespace with a /proc, a state folder and a daemon of its own. It shares
// the host's cgroups.
type container struct {
	*harness.Case
	shell *harness.Shell
}

// startContainer covers the folder state with an empty one, and runs a daemon on that.
func startContainer(t *testing.T, state string) container {
	c := harness.NewAs(t, 0)
	c.Env = append(c.Env, api.SocketVariable+"="+c.Home+"/agentd.sock")
	cmd := c.Command("sh")
	cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWPID, unix.CLONE_NEWNS
	box := container{c, c.StartShell(cmd)}
	box.must("mount -t proc proc /proc; mount -t tmpfs -o mode=755 state " + state)
	box.must(fmt.Sprintf("agentd --state-dir %s --engine %s 2>../log & echo $! >../pid", state, rig.Engine()))
	t.Cleanup(func() { box.must("kill -KILL $(cat ../pid); agentd --teardown --state-dir " + state) })
	box.must(`until grep -q "is ready" ../log; do
		kill -0 $(cat ../pid) || { cat ../log >&2; exit 1; }; sleep 0.3; done`)
	return box
}

func (box container) must(script string) {
	box.Helper()
	if !box.shell.Succeeds("set -e; exec 2>../said; " + script) {
		box.Fatalf("%s failed: %s", script, box.Plain("cat ../said"))
	}
}

func (box container) number(file string) int {
	box.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(box.Plain("cat " + file)))
	box.Must(err)
	return n
}

func TestEventsUseTheDaemonsPidNamespace(t *testing.T) {
	t.Parallel()
	box := startContainer(t, t.TempDir())
	box.Write("try", `echo $$ >pid; echo $PPID >ppid
		read line <../notes.txt; echo >>../notes.txt; : 3<>/dev/tcp/`+rig.OtherSite+`/80; : 3<>/dev/tcp/other.test/80
		kill -CONT $1; read line </proc/$1/environ; true`)
	// The outsider has no capabilities, or the kernel would shield it before any engine is asked.
	box.must(`setpriv --bounding-set=-all sh -c 'echo $$ >outsider; exec sleep 600' &
		until test -s outsider; do sleep 0.1; done`)
	// A view would hide it.
	box.must("agentctl run " + strings.Join(box.Flags(noView), " ") + " -- bash try $(cat outsider)")
	pid := box.number("pid")
	ppid := box.number("ppid")
	outsider := strconv.Itoa(box.number("outsider"))

	seen := map[string]bool{}
	box.must("agentctl events --json --sandbox " + box.Sandbox + " >events")
	for line := range strings.Lines(box.Plain("cat events")) {
		var e audit.Event
		box.Must(json.Unmarshal([]byte(line), &e))
		if e.Kind == audit.Lifecycle || e.Layer == "nftables" {
			continue
		}
		seen[e.Op] = true
		if e.Process.PID != pid || e.Process.PPID != ppid {
			t.Errorf("want the process %d with the parent %d: %+v", pid, ppid, e)
		}
		if e.Kind == audit.Process && regexp.MustCompile(`\d+`).FindString(e.Target) != outsider {
			t.Errorf("want the target %s: %+v", outsider, e)
		}
	}
	for _, op := range []string{"exec", "read", "write", "connect", "lookup", "signal", "inspect"} {
		if !seen[op] {
			t.Errorf("there is no %s among %v", op, seen)
		}
	}
}

func TestDaemonsInContainersAreIndependent(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	state := t.TempDir()
	first := startContainer(t, state)
	first.Write("work", "touch up; until test -e go; do sleep 0.05; done; curl -fsS http://ok.test/")
	first.must(`(set +e; agentctl run --allow-host ok.test -- sh work; echo $? >status) &
		until test -e up -o -e status; do sleep 0.05; done`)
	t.Run("the second comes and goes", func(t *testing.T) {
		startContainer(t, state).must("agentctl run -- true")
	})
	first.must("touch go; until test -s status; do sleep 0.05; done; grep -x 0 status")
}

func TestATreeNamedAfterThePathIsAdoptedByItsOwnerAlone(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	// This is what an earlier version leaves when it stops.
	tree, err := cgroup.FindByPath(d.State)
	c.Must(err)
	c.Must(tree.Create())
	c.Must(os.MkdirAll(d.State+"/bpf", 0o755))
	c.Must(unix.Mount("agentd", d.State+"/bpf", "bpf", 0, "mode=0700"))
	c.Must(d.Start())
	s := c.Shell("")
	if !tree.Populated() {
		t.Fatal("the sandbox is not in the earlier tree")
	}
	d.Stop(syscall.SIGTERM)
	t.Run("another container has the same path", func(t *testing.T) {
		startContainer(t, d.State).must("agentctl run -- true")
	})
	c.Must(unix.Unmount(d.State+"/bpf", unix.MNT_DETACH)) // so that only the sandbox tells whose tree it is
	c.Must(d.Start())
	engineHolds(c, s, "after adoption")
	if controlRow(c).Processes != 1 {
		t.Error("the sandbox was not adopted")
	}
	c.Must(d.Teardown())
	if tree.Exists() {
		t.Error("the teardown left the tree")
	}
}
