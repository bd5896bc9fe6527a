//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
)

// privateFolders makes the default socket and state folder exist only in a shell's mount namespace. The
// latter is a link to a folder of the test's, since the daemon's cgroup is named after the real path.
const privateFolders = `mount -t tmpfs run /run; mkdir /run/rig; mount --bind %[1]s /run/rig
	mount -t tmpfs lib /var/lib; mkdir %[1]s; mount --bind /run/rig %[1]s; ln -s %s /var/lib/agentd`

func TestPrivateDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.NewAs(t, 0)
	state := filepath.Join(c.Home, "state")
	c.Must(os.Mkdir(state, 0o755))
	cmd := c.Command("sh")
	cmd.SysProcAttr.Unshareflags, cmd.Env = unix.CLONE_NEWNS, append(cmd.Env, api.SocketVariable+"=")
	shell := c.StartShell(cmd)
	must := func(script string) {
		t.Helper()
		if !shell.Succeeds("set -e; exec 2>said; " + script) {
			t.Fatalf("%s failed: %s", script, c.Plain("cat said"))
		}
	}
	must(fmt.Sprintf(privateFolders, harness.Rig.Root, state))
	tree, err := cgroup.Find(state)
	c.Must(err)
	hasCgroup := func() bool {
		_, err := os.Stat(string(tree.Group))
		return err == nil
	}

	must(`chmod 755 ..; cd "$PWD"; setpriv --reuid 1500 agentctl run true 2>advice || test $? = 125; ` +
		`grep sudo advice; test ! -e /run/agentd`)
	// Two start one at the same moment, and neither's pipe is held open by it.
	started := shell.Succeeds(`cd "$PWD"; exec 2>said; agentctl run echo one | cat >one & ` +
		`agentctl run cat ../notes.txt | cat >two; wait; grep one one`)
	pid := listenerPID(c, fmt.Sprintf("/proc/%d/root%s", shell.Process.Pid, api.DefaultSocket))
	daemon, err := os.FindProcess(pid)
	c.Must(err)
	t.Cleanup(func() {
		_ = daemon.Kill() // it has exited, unless the test failed
		c.Must(exec.Command(harness.Rig.Bin+"/agentd", "--state-dir", state, "--teardown").Run())
	})
	if !started || !hasCgroup() {
		t.Fatalf("no sandbox ran: %s", c.Plain("cat said"))
	}
	must("test ! -s two; agentctl events --denied | grep notes.txt")
	must(`cd "$PWD"; mkdir -p ~/.npm; agentctl run touch ~/.npm/layered; agentctl run rm ~/.npm/layered; rmdir ~/.npm`)

	c.Until("the idle daemon's exit", func() bool { return processEnded(fmt.Sprint(pid)) })
	if hasCgroup() {
		t.Error("its cgroup is left")
	}
	must("test ! -e " + api.DefaultSocket + "; test ! -e /var/lib/agentd/bpf; grep notes.txt /var/lib/agentd/audit/*")
	must(`cd /var/lib/agentd/; test -z "$(ls sandboxes; getcap -r . /run/agentd; grep -F "$(pwd -P)/" /proc/mounts)"`)
}

func listenerPID(c *harness.Case, socket string) (pid int) {
	c.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		c.Fatalf("%v: %s", err, c.Plain("cat said"))
	}
	defer conn.Close()
	file, err := conn.File()
	c.Must(err)
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	c.Must(err)
	return int(peer.Pid)
}
