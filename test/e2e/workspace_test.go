//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestTheHomeFolderIsNoWorkspaceByAccident(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	link := c.Home + "-link"
	c.Must(os.Symlink(c.Home, link))
	for _, row := range []struct{ folder, home, words string }{
		{c.Home, c.Home, "is the home folder"},
		{link, c.Home, "is the home folder"},
		{c.Home, link + "/", "is the home folder"},
		{harness.Rig.Root, c.Home, "holds the home folder"},
		{"/", c.Home, "holds the home folder"},
	} {
		cmd := c.Confined("", "rm ~/notes.txt")
		cmd.Dir, cmd.Env = row.folder, append(cmd.Env, "HOME="+row.home, "PWD="+row.folder)
		wantFailure(c, c.Do(cmd), 125, row.words)
	}

	c.Workspace = c.Home
	shell := c.StartShell(c.Command("sh"))
	pid := shell.Process.Pid
	wantFailure(c, c.Attach(pid, ""), 125, "--workspace "+c.Home)
	wantText(c, apiCall(c, "POST", "/v1/sandboxes", fmt.Sprintf(`{"pid": %d}`, pid)), `"code":"workspace"`)
	if !shell.Succeeds("cat .ssh/id_ed25519") {
		t.Error("the shell was confined all the same")
	}

	if r := c.Attach(pid, "", "--workspace", c.Home); r.Status != 0 || !shell.Succeeds("cat notes.txt") {
		t.Errorf("with the workspace named: %+v", r)
	}
	c.Allowed("", "rm notes.txt", "--workspace", ".")
}

func TestAnotherHOMEDoesNotMakeTheAccountsAWorkspace(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.NewAs(t, 0)
	account, err := user.LookupId("0")
	c.Must(err)
	cmd := c.Confined("", "true")
	cmd.Dir = account.HomeDir
	wantFailure(c, c.Do(cmd), 125, "is the home folder")
}

func TestASharedTemporaryFolderIsNoWorkspaceByAccident(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	in := func(dir string, cmd *exec.Cmd) *exec.Cmd {
		cmd.Dir = dir
		return cmd
	}
	wantFailure(c, c.Do(in("/dev", c.Confined("", "true"))), 125, "holds the shared temporary folder /dev/shm")
	for _, folder := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		own := strings.TrimSpace(c.Plain("mktemp -d -p " + folder))
		t.Cleanup(func() { c.Must(os.RemoveAll(own)) })
		wantFailure(c, c.Do(in(folder, c.Confined("", "rmdir "+own))), 125, "--workspace "+folder)
		shell := c.StartShell(in(folder, c.Command("sh")))
		wantFailure(c, c.Attach(shell.Process.Pid, ""), 125, "temporary")
		c.OK(in(own, c.Confined("", "touch made")))
		c.OK(in(folder, c.Confined("", "rm "+own+"/made", "--workspace", ".")))
	}
}
