//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// controlGroup returns the folder of a process's v2 cgroup.
func controlGroup(c *harness.Case, pid int) cgroup.Group {
	c.Helper()
	tree, err := cgroup.Find("")
	c.Must(err)
	groups, err := proc.Cgroups(pid)
	c.Must(err)
	return cgroup.Group(tree.Mount()).Child(groups[""])
}

func controlAwaitFrozen(c *harness.Case, pid int) {
	c.Helper()
	c.Until("the kernel to freeze the sandbox", func() bool {
		events, _ := os.ReadFile(controlGroup(c, pid).File("cgroup.events"))
		return strings.Contains(string(events), "frozen 1")
	})
}

func TestControlPauseResumeKill(t *testing.T) {
	c := harness.New(t)
	p := attachReady(c, c.Command("sh", "-c",
		`setsid sleep 600 & echo ready; while read -r x; do true <~/.ssh/id_ed25519; echo "$x" | tee seen; done`))
	attachOK(c, p.pid, "")
	tasks := attachTasks(p.pid)
	row := controlRow(c)
	if row.State != api.Running || row.User.Name != "dev" || row.Processes != 2 || row.Denials != 0 ||
		row.Engine == "" {
		t.Errorf("ps says %+v", row)
	}
	wantText(c, c.OK(c.Ctl("ps")), "ID", "DENIALS", row.ID, c.Sandbox)

	c.OK(c.Ctl("pause", c.Sandbox))
	c.OK(c.Ctl("pause", row.ID))
	controlAwaitFrozen(c, p.pid)
	p.send("thawed\n")
	wantFailure(c, c.Do(controlExec(c, "true")), 125, "paused")
	if _, err := os.Stat(c.Workspace + "/seen"); err == nil || controlRow(c).State != api.Paused {
		t.Error("the sandbox is not paused")
	}
	c.OK(c.Ctl("resume", c.Sandbox))
	p.expect("thawed")
	c.Until("ps to count the denial", func() bool {
		row := controlRow(c)
		return row.Denials == 1 && row.State == api.Running
	})

	c.OK(c.Ctl("pause", c.Sandbox))
	c.OK(c.Ctl("kill", c.Sandbox))
	if _, listed := controlFind(c); listed || c.Wait(p.Cmd) != 128+int(syscall.SIGKILL) {
		t.Error("the sandbox was not killed")
	}
	c.Until("the child to die", func() bool { return attachStatus(tasks[1]).Dead() })
	for _, verb := range []string{"pause", "resume", "kill"} {
		wantFailure(c, c.Do(c.Ctl(verb, c.Sandbox)), 1, "no running sandbox")
		wantFailure(c, c.Do(c.Ctl(verb)), 2, "")
	}
}

func TestControlIsForTheOwnerAndRoot(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	other := harness.NewAs(t, rig.OtherUID)
	root := harness.NewAs(t, 0)
	s := c.Shell("")
	id := controlRow(c).ID
	other.Sandbox, root.Sandbox = c.Sandbox, c.Sandbox
	if _, listed := controlFind(other); listed || controlRow(root).ID != id {
		t.Error("another user sees the sandbox, or root does not")
	}
	for _, verb := range []string{"pause", "kill"} {
		wantFailure(c, other.Do(other.Ctl(verb, id)), 1, "no running sandbox")
		if s.Succeeds("agentctl " + verb + " " + id + " 2>/dev/null") {
			t.Errorf("%s worked from inside", verb)
		}
	}
	wantFailure(c, other.Do(other.Ctl("exec", id, "--", "true")), 125, "no running sandbox")
	wantFailure(c, c.Do(c.Ctl("run", "--name", c.Sandbox, "--", "true")), 125, "running already")
	root.OK(root.Ctl("kill", id))
	if status := c.Wait(s.Cmd); status != 128+int(syscall.SIGKILL) {
		t.Errorf("run exited %d", status)
	}
}

func TestControlExec(t *testing.T) {
	for name, start := range map[string]func(*harness.Case, string, ...string) *harness.Shell{
		"launched": (*harness.Case).Shell, "attached": (*harness.Case).AttachedShell,
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			s := start(c, "syscalls: {deny: [uname]}")
			c.Env = append(c.Env, "DEPLOY_TOKEN="+harness.Secret)
			c.Plain(readKey + "; uname")
			r := c.Do(controlExec(c,
				`echo "[$DEPLOY_TOKEN]"; touch made; uname || echo no uname; `+readKey+` || exit 7`))
			if r.Status != 7 || r.Out != "[]\nno uname\n" || !s.Succeeds("test -e made") {
				t.Errorf("got %+v", r)
			}
			wantText(c, r.Err, "id_ed25519")
			wantFailure(c, c.Do(c.Ctl("exec", c.Sandbox, "--", "no-such-command")), 127, "not found")
			if groups := c.OK(controlExec(c, "cat /proc/self/cgroup")); !strings.Contains(groups, controlRow(c).ID) {
				t.Errorf("the command is in:\n%s", groups)
			}
			c.OK(c.Ctl("exec", "--fail-on-denial", c.Sandbox, "--", "true")) // the earlier denials are not its own

			// Two commands can signal each other, but neither can signal an outsider.
			first := attachStart(c, controlExec(c, `trap 'exit 9' USR1; echo $$; read -r _`))
			pid := first.line()
			outsider := attachStart(c, c.Command("cat"))
			c.Plain(fmt.Sprint("kill -0 ", outsider.pid))
			c.OK(controlExec(c, fmt.Sprintf("kill -USR1 %s; ! kill %d", pid, outsider.pid)))
			if status := c.Wait(first.Cmd); status != 9 {
				t.Errorf("the signalled command exited %d", status)
			}
			outsider.ask("alive", "alive")
		})
	}
}

func TestControlExecByRoot(t *testing.T) {
	harness.HostOnly(t)
	c, root := harness.New(t), harness.NewAs(t, 0)
	c.AttachedShell("")
	root.Sandbox = c.Sandbox
	got := root.OK(controlExec(root, `id -u; id -G; pwd; echo "$HOME"; grep CapPrm /proc/self/status; ! `+readKey))
	if want := fmt.Sprintf("%d\n%[1]d\n%s\n%s\nCapPrm:\t0000000000000000\n", c.UID, c.Workspace, c.Home); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
