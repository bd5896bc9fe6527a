//go:build e2e

package e2e

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/cli/doctor"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// engineHasLSM finds out, without agentd, whether bpf is an active LSM that takes programs.
func engineHasLSM() bool {
	active, err := os.ReadFile("/sys/kernel/security/lsm")
	if err == nil && !slices.Contains(strings.Split(strings.TrimSpace(string(active)), ","), "bpf") {
		return false
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.LSM, AttachType: ebpf.AttachLSMMac, AttachTo: "file_open", License: "GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	return err == nil && program.Close() == nil
}

func engineHolds(c *harness.Case, s *harness.Shell, when string) {
	c.Helper()
	if s.Succeeds(readKey) || s.Succeeds("chmod 600 ~/notes.txt 2>/dev/null") {
		c.Errorf("%s, a rule did not hold", when)
	}
	if !s.Succeeds("echo x >file") {
		c.Errorf("%s, allowed work failed", when)
	}
}

func TestEngineChosenByAuto(t *testing.T) {
	t.Parallel()
	want := "landlock"
	if engineHasLSM() {
		want = "lsm"
	}
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start("--engine", "auto"))
	s := c.Shell("")
	engineHolds(c, s, "under "+want)
	c.Plain(readKey + "; chmod 600 ~/notes.txt")
	if got := controlRow(c).Engine; got != want {
		t.Errorf("ps names the engine %q, want %q", got, want)
	}
	findings := harness.Rows[doctor.Finding](c, "doctor")
	if !slices.ContainsFunc(findings, func(f doctor.Finding) bool {
		return f.Check == "engine" && strings.HasPrefix(f.Detail, want)
	}) {
		t.Errorf("doctor does not name %s: %+v", want, findings)
	}
}

func TestEngineLSMWhereItCannotWork(t *testing.T) {
	t.Parallel()
	if engineHasLSM() {
		t.Skip("needs a kernel without BPF LSM")
	}
	c, d := harness.NewAs(t, 0), harness.OwnDaemon(t)
	cmd := exec.Command(filepath.Join(harness.Rig.Bin, "agentd"), "--socket", d.Socket, "--state-dir", d.State,
		"--engine", "lsm")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if r := c.Do(cmd); r.Status != 3 || !strings.Contains(r.Err, "lsm=") {
		t.Errorf("agentd exited %d, saying %q; want 3 and the boot parameter", r.Status, r.Err)
	}
	// Whatever is in the kernel is held there by a pin or by the cgroup.
	tree, err := cgroup.Find(d.State)
	c.Must(err)
	for _, left := range []string{filepath.Join(d.State, "bpf"), string(tree.Group), d.Socket} {
		if _, err := os.Lstat(left); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left: %v", left, err)
		}
	}
}

func TestEngineLSMOutlivesItsDaemon(t *testing.T) {
	t.Parallel()
	if !engineHasLSM() {
		t.Skip("needs BPF LSM")
	}
	d := harness.OwnDaemon(t)
	c, later := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, rig.UID)
	c.Must(d.Start("--engine", "lsm"))
	s := c.Shell("")
	d.Stop(syscall.SIGKILL)
	engineHolds(c, s, "with no daemon")

	c.Must(d.Start("--engine", "landlock"))
	c.Denied(audit.File, "notes.txt")
	engineHolds(c, s, "after adoption")
	engineHolds(later, later.Shell(""), "in a later sandbox")
	if old, next := controlRow(c).Engine, controlRow(later).Engine; old != "lsm" || next != "landlock" {
		t.Errorf("the adopted sandbox has the engine %q, and a later one %q", old, next)
	}
	c.Plain(readKey + "; chmod 600 ~/notes.txt")
}
