//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// lastRelease returns the folder with the programs of the last release.
func lastRelease(t *testing.T) string {
	const noHistory = 3
	var said strings.Builder
	cmd := exec.Command("test/release")
	cmd.Stderr = &said
	folder, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == noHistory {
		t.Skip(said.String())
	}
	if err != nil {
		t.Fatalf("test/release: %v\n%s", err, &said)
	}
	return strings.TrimSpace(string(folder))
}

// installPrograms replaces the programs in a folder under the rig's Bin, as a package manager does.
func installPrograms(c *harness.Case, from, folder string) {
	c.Helper()
	c.Must(os.MkdirAll(filepath.Join(harness.Rig.Bin, folder), 0o755))
	for _, name := range []string{"agentd", "agentd-broker", "agentd-proxy", "agentctl"} {
		next, err := harness.Rig.Install(filepath.Join(from, name), filepath.Join(folder, name+".new"))
		c.Must(err)
		c.Must(os.Rename(next, strings.TrimSuffix(next, ".new")))
	}
}

func TestUpgradeFromTheLastRelease(t *testing.T) {
	t.Parallel()
	release := lastRelease(t)
	for name, signal := range map[string]syscall.Signal{"crash": syscall.SIGKILL, "stop": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			if signal == syscall.SIGTERM || rig.Engine() != "lsm" {
				harness.HostOnly(t)
			}
			t.Parallel()
			u := startUnderRelease(t, release, "upgrade-"+name)
			u.upgrade(signal)
			u.approve()
			u.grantForATime()
			u.reload()
			u.end()
			u.readLog()
		})
	}
}

// upgraded is a sandbox whose launcher, broker and proxy are those of the last release.
type upgraded struct {
	*harness.Case
	root   *harness.Case
	daemon *rig.Daemon
	// folder holds the daemon's programs, under the rig's Bin.
	folder string
	id     string
	shell  *harness.Shell
	// credentials is that section of the policy, which a reload may not change.
	credentials string
	// earlyRequest is the id of a request that the release has raised.
	earlyRequest string
}

const upgradePolicy = `
files: {ask: [./early, ./late, ./long, ./brief], protect: [./%s]}
network: {allow: [%s]}
syscalls: {deny: [uname]}
`

// startUnderRelease leaves the release with denials in its log, a request that waits and a timed grant.
func startUnderRelease(t *testing.T, release, folder string) *upgraded {
	d := harness.OwnDaemon(t)
	u := &upgraded{Case: harness.UserOf(t, d, rig.UID), root: harness.UserOf(t, d, 0), daemon: d, folder: folder}
	installPrograms(u.Case, release, folder)
	d.Program = filepath.Join(harness.Rig.Bin, folder, "agentd")
	u.Must(d.Start())
	old := func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Path = filepath.Join(harness.Rig.Bin, folder, "agentctl")
		return cmd
	}

	u.Write("../before.txt", "")
	u.Write("../after.txt", "")
	u.Plain(readKey + "; cat ~/before.txt ~/after.txt; uname; touch first; rm first; curl -fsS http://no.test")
	u.credentials = credentialsPolicy(u.Case, "upgrade.ok.test", "")
	u.shell = u.StartShell(old(u.Confined(u.credentials+fmt.Sprintf(upgradePolicy, "first", "ok.test"), "exec sh")))
	u.id = controlRow(u.Case).ID
	u.OK(old(u.Ctl("grant", u.Sandbox, "--allow-write", "long", "--for", "1h")))
	u.isConfined("under the release")
	u.refuses("under the release", "cat ~/before.txt", "touch early")
	u.earlyRequest = awaiting(u.Case, u.Workspace+"/early")[0].ID
	return u
}

func (u *upgraded) allows(when string, scripts ...string) {
	u.Helper()
	for _, script := range scripts {
		if !u.shell.Succeeds(script) {
			u.Errorf("%s, %q failed", when, script)
		}
	}
}

func (u *upgraded) refuses(when string, scripts ...string) {
	u.Helper()
	for _, script := range scripts {
		if u.shell.Succeeds(script) {
			u.Errorf("%s, %q worked", when, script)
		}
	}
}

func (u *upgraded) isConfined(when string) {
	u.Helper()
	u.refuses(when, readKey, "uname", "touch first", "curl -fsS http://"+rig.OtherSite)
	u.allows(when, "echo x >made", "echo x >long", "curl -fsS http://ok.test", credentialsCurl+"$URL/")
}

func (u *upgraded) upgrade(signal syscall.Signal) {
	installPrograms(u.Case, harness.Rig.Bin, u.folder)
	u.daemon.Stop(signal)
	u.refuses("with no daemon", readKey, "uname", "touch first")
	u.Must(u.daemon.Start())
	if id := controlRow(u.Case).ID; id != u.id {
		u.Fatalf("the sandbox %s has become %s", u.id, id)
	}
	// So far only the release has recorded these two.
	wantText(u.Case, u.OK(u.Ctl("explain", u.Sandbox)), "--allow-read "+u.Home+"/before.txt",
		"must approve request "+u.earlyRequest)
	u.isConfined("after the upgrade")
	u.refuses("after the upgrade", "cat ~/after.txt", "curl -fsS http://no.test")
	u.Denied(audit.File, "after.txt")
}

// approve settles the release's request, and a new one.
func (u *upgraded) approve() {
	u.refuses("before the approvals", "touch early", "touch late")
	requests := awaiting(u.Case, u.Workspace+"/early", u.Workspace+"/late")
	if requests[0].ID != u.earlyRequest {
		u.Errorf("the request %s has become %s", u.earlyRequest, requests[0].ID)
	}
	explained := u.OK(u.Ctl("explain", u.Sandbox))
	for _, request := range requests {
		wantText(u.Case, explained, "must approve request "+request.ID)
		u.OK(u.Ctl("approve", request.ID))
	}
	u.allows("after the approvals", "touch early", "touch late")
	awaiting(u.Case)
	wantText(u.Case, u.OK(u.Ctl("explain", u.Sandbox)), "settles request "+u.earlyRequest)
}

func (u *upgraded) grantForATime() {
	u.OK(u.Ctl("grant", u.Sandbox, "--allow-write", "brief", "--for", harness.Scale("4s", "15s")))
	u.allows("during the grant", "echo x >brief")
	u.Until("the grant's end", func() bool {
		events := u.Events(audit.Lifecycle, audit.Info, "")
		return slices.ContainsFunc(events, func(e audit.Event) bool { return e.Op == audit.OpExpire })
	})
	u.refuses("after the grant", "echo x >brief")
	u.isConfined("after the grant")
}

func (u *upgraded) reload() {
	reload(u.Case, u.credentials+fmt.Sprintf(upgradePolicy, "second", "no.test"), 0)
	u.allows("after the reload", "touch first", "curl -fsS http://no.test")
	u.refuses("after the reload", "touch second", "curl -fsS http://ok.test", readKey)
}

func (u *upgraded) end() {
	u.OK(u.Ctl("kill", u.Sandbox))
	if status := u.Wait(u.shell.Cmd); status != 128+int(syscall.SIGKILL) {
		u.Errorf("the release's agentctl exited %d", status)
	}
	controlAwaitEnd(u.Case)
}

// readLog shows that the records of both daemons make one chain, and that the commands which read them see both.
func (u *upgraded) readLog() {
	u.root.OK(u.root.Ctl("audit", "verify"))
	before, after := u.Home+"/before.txt", u.Home+"/after.txt"
	wantText(u.Case, u.OK(u.Ctl("explain", u.Sandbox)), "--allow-host ok.test")
	wantText(u.Case, u.OK(u.Ctl("learn", u.Sandbox)), "~/before.txt", "~/after.txt")
	wantText(u.Case, u.OK(u.Ctl("report", u.Sandbox)), "read "+before, "read "+after, "written ./made", "- ok.test:80")
}
