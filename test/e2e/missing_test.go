//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/test/internal/harness"
)

// missingCall makes a call fail, as it does on a kernel without some feature, for all that the test
// starts from now on.
func missingCall(c *harness.Case, number uint32, errno unix.Errno) {
	c.Helper()
	installFilter(c, []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	})
}

func installFilter(c *harness.Case, filter []unix.SockFilter) {
	c.Helper()
	runtime.LockOSThread() // and never unlocked, so the filter ends with the test
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		c.Fatal(errno)
	}
}

func missingStops(c *harness.Case, cmd *exec.Cmd, remedy string) {
	c.Helper()
	r := c.Do(cmd)
	wantFailure(c, r, 125, remedy)
	if r.Out != "" {
		c.Errorf("the command ran: %+v", r)
	}
}

// The daemon that run starts for root is the one to find out.
func TestAMissingFeatureStopsTheDaemonOfARun(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	for name, row := range map[string]struct {
		call   uint32
		errno  unix.Errno
		remedy string
	}{
		"no Landlock": {unix.SYS_LANDLOCK_CREATE_RULESET, unix.ENOSYS, "CONFIG_SECURITY_LANDLOCK"},
		"Landlock off": {
			unix.SYS_LANDLOCK_CREATE_RULESET, unix.EOPNOTSUPP, "add landlock to the list in the lsm= boot parameter",
		},
		"no BPF": {unix.SYS_BPF, unix.ENOSYS, "CONFIG_BPF_SYSCALL"},
	} {
		t.Run(name, func(t *testing.T) {
			if row.call != unix.SYS_BPF && engineHasLSM() {
				t.Skip("needs a kernel without BPF LSM")
			}
			c := harness.NewAs(t, 0)
			state := filepath.Join(c.Home, "state")
			c.Must(os.Mkdir(state, 0o755))
			teardown := exec.Command(harness.Rig.Bin+"/agentd", "--state-dir", state, "--teardown")
			t.Cleanup(func() { // on another thread, which has no filter
				done := make(chan error)
				go func() { done <- teardown.Run() }()
				c.Must(<-done)
			})
			cmd := c.Command("sh", "-ec",
				fmt.Sprintf(privateFolders, harness.Rig.Root, state)+`; cd "$PWD"; agentctl run echo started`)
			cmd.SysProcAttr.Unshareflags, cmd.Env = unix.CLONE_NEWNS, append(cmd.Env, api.SocketVariable+"=")
			missingCall(c, row.call, row.errno)
			missingStops(c, cmd, row.remedy)
			tree, err := cgroup.Find(state)
			c.Must(err)
			if _, err := tree.ID(); err == nil {
				t.Errorf("it left the cgroup %s", tree.Group)
			}
		})
	}
}

func TestAMissingFeatureStopsTheLauncher(t *testing.T) {
	t.Parallel()
	for name, errno := range map[string]unix.Errno{"no seccomp": unix.ENOSYS, "old seccomp": unix.EINVAL} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			missingCall(c, unix.SYS_SECCOMP, errno)
			missingStops(c, c.Confined("", "echo started"), "CONFIG_SECCOMP_FILTER")
		})
	}
	t.Run("no Landlock layer left", func(t *testing.T) {
		c := harness.New(t)
		runtime.LockOSThread()
		for range 16 {
			c.Must(landlock.Domain{Handled: unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK}.Enforce())
		}
		missingStops(c, c.Confined("grants: none", "echo started"), "leave the sandbox")
	})
}
