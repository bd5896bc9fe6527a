//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestRunStatus(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("data", "exit 0\n")
	c.Must(os.Chmod(c.Write("bare-script", "exit 9\n"), 0o755))
	for _, row := range []struct {
		want int
		args []string
	}{
		{0, []string{"--fail-on-denial", "true"}},
		{42, []string{"sh", "-c", "exit 42"}},
		{128 + 9, []string{"sh", "-c", "kill -KILL $$"}},
		{126, []string{"./data"}},
		{127, []string{"no-such-command"}},
		{9, []string{"./bare-script"}},
		{123, []string{"--fail-on-denial", "sh", "-c", "true <../notes.txt; exit 0"}},
		{3, []string{"--fail-on-denial", "sh", "-c", "true <../notes.txt; exit 3"}},
	} {
		if r := c.Do(c.Ctl(append([]string{"run"}, row.args...)...)); r.Status != row.want {
			t.Errorf("%q exited %d, want %d: %s", row.args, r.Status, row.want, r.Err)
		}
	}
}

func TestRunPassesStreamsAndArguments(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	extra, err := os.Open(c.Write("extra", "fourth"))
	c.Must(err)
	defer extra.Close()
	input := strings.Repeat("\x00\xff\r\n", 1<<16)
	cmd := c.Ctl("run", "sh", "-c", `cat - /dev/fd/3; printf '[%s]' "$@" "$(ulimit -n)" "$(umask)" >&2`, "sh", "",
		"a b", "\xff", "--name")
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader(input), []*os.File{extra}
	want := "[][a b][\xff][--name]" + c.Plain(`printf '[%s]' "$(ulimit -n)" "$(umask)"`)
	r := c.Do(cmd)
	if r.Out != input+"fourth" || r.Err != want || r.Status != 0 {
		t.Errorf("exit %d, %d bytes of output, and on stderr %q, want %q", r.Status, len(r.Out), r.Err, want)
	}
	if fds := c.OK(c.Ctl("run", "ls", "/proc/self/fd")); fds != c.Plain("ls /proc/self/fd") {
		t.Errorf("the command has descriptors %q", fds)
	}
}

func TestRunPassesEachSignalOnce(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	f := startLineFeed(c, confinedProbe(c, "", "signals"))
	f.expect("listening")
	for _, s := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH} {
		c.Must(f.Process.Signal(s))
		f.expect(unix.SignalName(s))
	}
	c.Must(f.Process.Signal(unix.SIGTERM))
	f.expect("ok")
	if status := c.Wait(f.Cmd); status != 0 {
		t.Errorf("exit %d, though the command handled every signal", status)
	}
}

func TestRunKeepsIgnoredSignalsIgnored(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	out := c.Plain(`trap '' HUP INT; grep SigIgn /proc/self/status; agentctl run grep SigIgn /proc/self/status`)
	if lines := probeLines(out); len(lines) != 2 || lines[0] != lines[1] {
		t.Errorf("outside, then inside:\n%s", out)
	}
}

func TestRunKillsLeftovers(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const leave = `trap '' TERM HUP; setsid sleep 600 <&- >&- 2>&- & echo $!`
	if pid := strings.TrimSpace(c.Allowed("", leave)); !processEnded(pid) {
		t.Errorf("process %s outlived the run", pid)
	}
	f := startLineFeed(c, c.Confined("", leave+"; read -r _"))
	pid := f.next()
	c.Must(f.Process.Kill())
	c.Until("the end of a killed agentctl's sandbox", func() bool { return processEnded(pid) })
}

func TestRunSummarisesDenials(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	r := c.Refused("files: {deny: [{path: ~/notes.txt, reason: Mine alone.}]}",
		"cat ../notes.txt ../notes.txt ../.ssh/id_ed25519")
	id := c.Denied(audit.File, "notes.txt").Sandbox.ID
	wantText(c, r.Err, "3 operations were refused", c.Home+"/notes.txt (2 times): Mine alone.", "id_ed25519",
		"agentctl events --sandbox "+id)
	if r.Out != "started\n" {
		t.Errorf("agentctl wrote to stdout: %q", r.Out)
	}
}

func TestRunNeverStartsOnBadInput(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	policy := func(name, text string) []string { return []string{"--policy", c.Write(name, text)} }
	c.Shell("")
	refused := func(r harness.Result, cause string) {
		t.Helper()
		if r.Status != 125 || r.Out != "" || !strings.Contains(r.Err, cause) {
			t.Errorf("want exit 125 and %q; got exit %d, %q and %q", cause, r.Status, r.Out, r.Err)
		}
	}
	for cause, flags := range map[string][]string{
		"key.yaml:2":      policy("key.yaml", "version: 1\nfile: {}\n"),
		"call.yaml:2":     policy("call.yaml", "version: 1\nsyscalls: {deny: [unmae]}\n"),
		"lift.yaml:2":     policy("lift.yaml", "version: 1\nsyscalls: {allow: [bpf]}\n"),
		"blank.yaml":      policy("blank.yaml", ""),
		"missing.yaml":    {"--policy", "missing.yaml"},
		"it is empty":     {"--policy", ""},
		"strict":          {"--profile", "strcit"},
		"nowhere":         {"--workspace", "nowhere"},
		"is a URL":        {"--allow-host", "https://ok.test/"},
		"cannot name":     {"--name", "a/b"},
		"running already": {"--name", c.Sandbox},
		"only root":       {"--user", "other"},
		"unknown flag":    {"--polcy", "x"},
	} {
		refused(c.Do(c.Ctl(slices.Concat([]string{"run"}, flags, []string{"--", "echo", "started"})...)), cause)
	}

	cmd := c.Ctl("run", "echo", "started")
	cmd.Env = append(cmd.Env, api.SocketVariable+"="+filepath.Join(c.Home, "none.sock"))
	refused(c.Do(cmd), "none.sock")

	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	c.Must(err)
	defer listener.Close()
	socket, err := listener.File()
	c.Must(err)
	defer socket.Close()
	cmd = c.Ctl("run", "echo", "started")
	cmd.ExtraFiles = []*os.File{socket}
	refused(c.Do(cmd), "descriptor 3 is a network socket")
}

func TestRunAsRootForAUser(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	root := harness.NewAs(t, 0)
	const script = `echo $(id -u) $(id -G) $USER $HOME ${SUDO_UID-none}; ` +
		`grep CapPrm /proc/self/status; touch made; rm made`
	want := fmt.Sprintf("%d %[1]d dev %s/dev none\nCapPrm:\t%016x\n", rig.UID, harness.Rig.Root, 0)
	for sudo, flags := range map[string][]string{
		"": {"--user", "dev"}, fmt.Sprint(rig.OtherUID): {"--user", fmt.Sprint(rig.UID)}, fmt.Sprint(rig.UID): nil,
	} {
		cmd := root.Confined("", script, flags...)
		cmd.Dir, cmd.Env = c.Workspace, append(cmd.Env, "SUDO_UID="+sudo)
		if got := root.OK(cmd); got != want {
			t.Errorf("SUDO_UID=%s %q printed %q, want %q", sudo, flags, got, want)
		}
	}
	if r := root.Do(root.Confined("", "echo started", "--user", "nobody-here")); r.Status != 125 || r.Out != "" {
		t.Errorf("an unknown user: %+v", r)
	}
}

func TestRunRootAgent(t *testing.T) {
	t.Parallel()
	c := harness.NewAs(t, 0)
	out := c.Allowed("", "touch made; chown 1500 made; grep CapPrm /proc/self/status")
	var held uint64
	if _, err := fmt.Sscanf(out, "CapPrm: %x", &held); err != nil || held&^identity.RootCapabilities != 0 {
		t.Errorf("a root agent has %s", out)
	}
	c.Refused("", "cat ../.ssh/id_ed25519")
	c.Refused("", "ls "+harness.Rig.Daemon.State+"/audit", "--allow-read", harness.Rig.Root)
}

// Each child's SIGCHLD comes just as the shell makes its next kill, and dash does not try again.
func TestAShellKillsItsJobs(t *testing.T) {
	t.Parallel()
	harness.New(t).Allowed("", `for i in $(seq 24); do sleep 600 & jobs="$jobs $!"; done
for job in $jobs; do until [ "$(cat /proc/$job/comm)" = sleep ]; do :; done; done
kill $jobs; wait`)
}
