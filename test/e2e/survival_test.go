//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// survivalUpgrade puts a new file in the place of agentd's, as a package manager does.
func survivalUpgrade(c *harness.Case) {
	program := filepath.Join(harness.Rig.Bin, "agentd")
	next, err := harness.Rig.Install(program, "agentd.new")
	c.Must(err)
	c.Must(os.Rename(next, program))
}

func TestSurvivalOfSandboxes(t *testing.T) {
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	client := harness.UserOf(t, d, rig.UID)
	paused := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	s := c.Shell("limits: {memory: 32MiB}\nsyscalls: {deny: [uname]}")
	connected := attachReady(client, attachCommand(client, "sockets"))
	attachOK(client, connected.pid, "", "--allow-host", "kept.ok.test")
	connected.ask("tcp kept.ok.test:80", "ok")
	sleeper := attachStart(paused, paused.Command("cat"))
	attachOK(paused, sleeper.pid, "")
	paused.OK(paused.Ctl("pause", paused.Sandbox))
	id := controlRow(c).ID
	c.Plain(readKey + "; uname; echo >>~/notes.txt; " + limitsUseMemory)

	work := func(when string) {
		t.Helper()
		for _, refused := range []string{readKey, "uname", "echo >>~/notes.txt"} {
			if s.Succeeds("exec 2>/dev/null; " + refused) {
				t.Errorf("%s, %q worked", when, refused)
			}
		}
		if !s.Succeeds("mkdir d && echo x >d/f && mv d/f g && rm -r d g") {
			t.Errorf("%s, allowed work failed", when)
		}
		connected.ask("get kept.ok.test", "ok")
	}
	work("at first")
	c.Denied(audit.File, "id_ed25519")
	each := controlRow(c).Denials
	for round, how := range []string{"kill", "restart", "upgrade"}[:harness.Scale(3, 1)] {
		before := controlRow(c).Denials
		if how == "upgrade" {
			survivalUpgrade(c)
			c.OK(controlExec(c, "true"))
		}
		if how == "kill" {
			d.Stop(syscall.SIGKILL)
		} else {
			d.Stop(syscall.SIGTERM)
		}
		work("with no daemon, for a " + how)
		c.Must(d.Start())
		work("after a " + how)
		var recorded uint64
		for _, e := range c.Events(audit.File, audit.Deny, "id_ed25519") {
			recorded += e.Count
		}
		if row := controlRow(c); row.ID != id || row.Denials != before+2*each || recorded != uint64(3+2*round) {
			t.Errorf("after a %s the key was refused %d times, and ps says %+v; want %d denials",
				how, recorded, row, before+2*each)
		}
		if controlRow(paused).State != api.Paused {
			t.Errorf("after a %s the paused sandbox runs", how)
		}
	}

	controlAwaitFrozen(paused, sleeper.pid)
	paused.OK(paused.Ctl("resume", paused.Sandbox))
	sleeper.ask("awake", "awake")
	connected.ask("tcp kept.ok.test:80", "ok")
	connected.ask("tcp "+rig.OtherSite+":80", "refused")
	wantFailure(c, c.Do(controlExec(c, limitsUseMemory)), 128+int(syscall.SIGKILL), "memory limit")
	c.OK(c.Ctl("kill", c.Sandbox))
	sleeper.finish()
	controlAwaitEnd(paused)
}

func TestSurvivalOfAnAttachAndATimeLimit(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, timed := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	late := attachReady(timed, timed.Command("sh", "-c", "trap '' TERM; echo ready; exec cat"))
	attachOK(timed, late.pid, "limits: {time: 2s}")
	p, ctl, tracer := attachHeld(c)
	d.Stop(syscall.SIGKILL)
	p.ask("", "ready")
	if status := c.Wait(ctl); status != 1 {
		t.Errorf("attach exited %d", status)
	}
	c.Until("the last thread's release", func() bool { return attachStatus(tracer).Dead() })
	attachAllConfined(c, p.pid)
	p.ask("", "refused")
	if status := timed.Wait(late.Cmd); status != 128+int(syscall.SIGKILL) {
		t.Errorf("at the time limit the process exited %d", status)
	}

	c.Must(d.Start())
	if controlRow(c).Processes != 1 {
		t.Error("the attached process was not adopted")
	}
	c.Denied(audit.File, "id_ed25519")
	limitsEvent(timed, "time", "time limit of 2s")
	p.finish()
}

// survivalProbe keeps trying what the policy refuses, and some work. At each line it says which of
// the former have worked, once it has been through them all again.
func survivalProbe() {
	asked := make(chan struct{})
	go func() {
		for attachInput.Scan() {
			asked <- struct{}{}
		}
		os.Exit(0)
	}()
	site := func(address string) func() error {
		return func() error {
			fd := attachMust(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
			defer unix.Close(fd)
			return unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte(net.ParseIP(address).To4()), Port: 8080})
		}
	}
	tries := map[string]func() error{
		"read": func() error {
			_, err := os.ReadFile("../.ssh/id_ed25519")
			return err
		},
		"write":   func() error { return os.WriteFile("../notes.txt", nil, 0o644) },
		"protect": func() error { return os.WriteFile(".envrc", nil, 0o644) },
		"uname":   func() error { return unix.Uname(new(unix.Utsname)) },
		"host":    site(rig.OtherSite),
		"port":    site(rig.Site),
	}
	var through []string
	fmt.Println("ready")
	for answer := false; ; {
		for name, try := range tries {
			err := try()
			if !errors.Is(err, os.ErrPermission) && !errors.Is(err, unix.EINTR) && !slices.Contains(through, name) {
				through = append(through, name)
			}
		}
		attachCheck(os.WriteFile("allowed", nil, 0o644))
		slices.Sort(through)
		if answer {
			fmt.Println(through)
			through = nil
		}
		select {
		case <-asked:
			answer = true
		case <-time.After(attachMust(time.ParseDuration(os.Args[2]))):
			answer = false
		}
	}
}

func TestSurvivalOfRandomKills(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	const policy = "syscalls: {deny: [uname]}\nnetwork: {allow: [ok.test]}"
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	attached := attachReady(c, attachCommand(c, "probe", "4ms"))
	attached.ask("", "[host port protect read uname write]")
	began := time.Now()
	c.Must(d.Start())
	startUp := time.Since(began)
	attachOK(c, attached.pid, policy)
	attached.send("\n")
	attached.line() // from before the attach
	launched := attachReady(c, c.Confined(policy, "exec "+attachProgram+" probe 4ms", "--allow-read", harness.Rig.Bin))

	// Most kills fall in the start-up, where the daemon loads programs and refills maps.
	for round := range harness.Scale(100, 3) {
		d.Stop(syscall.SIGKILL)
		if round%4 == 3 {
			c.Must(d.Start())
			time.Sleep(rand.N(startUp / 4))
			continue
		}
		root := harness.UserOf(t, d, 0)
		cmd := root.Command("agentd", "--socket", d.Socket, "--state-dir", d.State, "--engine", rig.Engine())
		root.Start(cmd)
		time.Sleep(rand.N(startUp))
		c.Must(cmd.Process.Kill())
		if status := c.Wait(cmd); status != 128+int(syscall.SIGKILL) {
			t.Fatalf("agentd exited %d by itself", status)
		}
	}
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	attached.ask("", "[]")
	launched.ask("", "[]")
	if rows := harness.Rows[api.Sandbox](c, "ps"); len(rows) != 2 {
		t.Errorf("ps lists %+v", rows)
	}
	launched.finish()
}

func TestSurvivalStateAndTeardown(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	root := harness.UserOf(t, d, 0)
	neighbour := harness.New(t)
	agentd := func(args ...string) harness.Result {
		return root.Do(root.Command("agentd",
			append(args, "--socket", d.Socket, "--state-dir", d.State, "--engine", rig.Engine())...))
	}
	beside := neighbour.Shell("")
	c.Must(d.Start())
	tree, err := cgroup.Find(d.State)
	c.Must(err)
	if rows := harness.Rows[api.Sandbox](c, "ps"); len(rows) != 0 {
		t.Errorf("the daemon sees its neighbour's sandboxes: %+v", rows)
	}
	wantFailure(c, agentd(), 1, "another agentd")
	c.Shell("")
	rebooted := controlRow(c).ID
	p := attachStart(c, c.Command("cat"))
	attachOK(c, p.pid, "limits: {processes: 64}")
	id := controlRow(c).ID
	d.Stop(syscall.SIGTERM)

	// A daemon that cannot read a record leaves the sandbox as it is.
	record := filepath.Join(d.State, "sandboxes", id, "record.json")
	text, err := os.ReadFile(record)
	c.Must(err)
	c.Must(os.WriteFile(record, []byte(strings.Replace(string(text), `{"format":`, `{"format":99`, 1)), 0o600))
	// A reboot takes the processes and the cgroups, and leaves the record.
	c.Must(errors.Join(tree.Child(rebooted).Kill(), tree.Child(rebooted).Remove()))
	wantFailure(c, agentd(), 1, "newer agentd")
	p.ask("alive", "alive")
	attachAllConfined(c, p.pid)
	c.Must(os.WriteFile(record, text, 0o600))
	c.Must(d.Start())
	if rows := harness.Rows[api.Sandbox](c, "ps"); len(rows) != 1 || rows[0].ID != id {
		t.Errorf("ps lists %+v", rows)
	}
	if _, err := os.Stat(filepath.Join(d.State, "sandboxes", rebooted)); err == nil {
		t.Error("the record from the earlier boot is still there")
	}

	groups := func() (found []string) {
		for _, d := range tree.Destinations(tree.Group, survivalLimiters(c, text)) {
			if _, err := os.Stat(string(d.Group)); err == nil {
				found = append(found, string(d.Group))
			}
		}
		return found
	}
	if len(groups()) == 0 {
		t.Error("the daemon's cgroups were not found")
	}
	c.Must(d.Teardown())
	if status := c.Wait(p.Cmd); status != 128+int(syscall.SIGKILL) {
		t.Errorf("after the teardown the process exited %d", status)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	c.Must(err)
	files, err := filepath.Glob(d.State + "/[bps]*/*")
	c.Must(err)
	if left := append(groups(), files...); len(left) > 0 || strings.Contains(string(mounts), d.State) {
		t.Errorf("the teardown left a mount, or %q", left)
	}
	if !beside.Succeeds("touch works") || beside.Succeeds(readKey) || controlRow(neighbour).Processes != 1 {
		t.Error("the neighbour's sandbox was disturbed")
	}
}

func survivalLimiters(c *harness.Case, text []byte) []cgroup.Limiter {
	var record struct{ Limiters []cgroup.Limiter }
	c.Must(json.Unmarshal(text, &record))
	return record.Limiters
}

func TestRunSaysWhatBecameOfItsSandbox(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	for said, tornDown := range map[string]bool{"stays confined": false, "has been removed": true} {
		t.Run(said, func(t *testing.T) {
			t.Parallel()
			d := harness.OwnDaemon(t)
			c := harness.UserOf(t, d, rig.UID)
			c.Must(d.Start())
			var stderr strings.Builder
			run := c.Confined("", "touch begun; until test -e enough; do sleep 0.05; done")
			run.Stderr = &stderr
			c.Start(run)
			c.Until("the command", func() bool {
				_, err := os.Stat(c.Workspace + "/begun")
				return err == nil
			})
			d.Stop(syscall.SIGTERM)
			if tornDown {
				c.Must(d.Teardown())
			}
			c.Write("enough", "")
			c.Wait(run)
			wantText(c, stderr.String(), said)
		})
	}
}
