//go:build e2e

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// cached is a file in a cache that shows through.
const cached = "~/.npm/_npx/cli.js"

// cacheUser returns a user whose real cache holds "theirs", and must still when the test ends.
func cacheUser(t *testing.T, d *rig.Daemon) *harness.Case {
	t.Helper()
	c := harness.UserOf(t, d, rig.UID)
	c.Write("../.npm/_npx/cli.js", "theirs\n")
	t.Cleanup(func() {
		if got := c.Plain("cd ~/.npm; find . -type f -exec grep -H '' {} +"); got != "./_npx/cli.js:theirs\n" {
			t.Errorf("the real cache has become:\n%s", got)
		}
	})
	return c
}

// wantCached checks what a new sandbox finds in the cache, and leaves "mine" there.
func wantCached(c *harness.Case, want string, flags ...string) {
	c.Helper()
	if got := c.Allowed("", "cat "+cached+"; echo mine >"+cached, flags...); got != want+"\n" {
		c.Fatalf("the cache holds %q, want %q", got, want)
	}
}

// storedLayers returns the folders of a daemon's layers.
func storedLayers(d *rig.Daemon) (dirs []string) {
	uppers, _ := filepath.Glob(d.State + "/layers/*/*/*/upper") // the pattern is well-formed
	for _, upper := range uppers {
		dirs = append(dirs, filepath.Dir(upper))
	}
	return dirs
}

func TestClean(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := cacheUser(t, d), harness.UserOf(t, d, 0)
	c.Must(d.Start())
	c.Plain("mkdir ../second ../gone; ln -s second ../link")
	for _, workspace := range []string{".", "../second", "../gone"} {
		wantCached(c, "theirs", "--workspace", workspace)
	}
	// A link out of the layer, and folders as Go's module cache has them.
	c.Allowed("", `cd ~/.npm; ln -s ~ home; mkdir -p a/b; head -c 3M /dev/zero >a/b/big; chmod 0 a/b; chmod 555 a`)
	wantText(c, c.OK(c.Ctl("clean")), "freed 3.", " MiB of "+c.Workspace+"\n")
	wantText(c, c.Do(c.Ctl("clean")).Err, "has no layer")
	c.Plain("test -s ../notes.txt; rmdir ../gone")
	wantText(c, c.OK(c.Ctl("clean", "--workspace", "../gone")), c.Home+"/gone")
	wantCached(c, "mine", "--workspace", "../second")
	wantText(c, c.OK(c.Ctl("clean", "--workspace", "../link")), c.Home+"/second")
	wantCached(c, "theirs", "--workspace", "../second")
	wantCached(c, "theirs")

	// The next daemon too knows what is in use.
	shell := c.Shell("")
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	r := c.Do(c.Ctl("clean", "--all"))
	wantFailure(c, r, 0, "left what is in use of "+c.Workspace)
	wantText(c, r.Err, controlRow(c).ID)
	wantText(c, r.Out, c.Home+"/second")
	if !shell.Succeeds("grep mine " + cached + " && echo more >~/.npm/more") {
		t.Error("a layer in use was spoiled")
	}
	c.OK(c.Ctl("kill", c.Sandbox))

	if rows := harness.Rows[api.Cleaned](root, "clean", "--all"); len(rows) > 0 {
		t.Errorf("root cleaned another's layers unasked: %+v", rows)
	}
	rows := harness.Rows[api.Cleaned](root, "clean", "--all", "--user", "dev")
	if len(rows) != 1 || rows[0].Workspace != c.Workspace || rows[0].Removed != 1 || rows[0].Freed == 0 {
		t.Errorf("got %+v", rows)
	}
	if left, _ := os.ReadDir(d.State + "/layers"); len(left) > 0 {
		t.Errorf("these stayed: %v", left)
	}
}

func TestCleanRefusals(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, other := cacheUser(t, d), harness.UserOf(t, d, rig.OtherUID)
	c.Must(d.Start())
	wantCached(c, "theirs")
	other.OK(other.Ctl("clean", "--workspace", c.Workspace))
	wantFailure(other, other.Do(other.Ctl("clean", "--all", "--user", "dev")), 2, "only root")
	wantFailure(c, c.Do(c.Ctl("clean", "--all", "--workspace", ".")), 2, "either")
	wantFailure(c, c.Do(c.Ctl("clean", "--workspace", "")), 2, "empty")
	wantFailure(c, c.Do(c.Confined("", "agentctl clean --all")), 1, "inside a sandbox")
	for body, want := range map[string]string{
		`{"all": true, "uid": 1500}`:      `"forbidden"`,
		`{}`:                              `"request"`,
		`{"workspace": "project"}`:        `"request"`,
		`{"workspace": "/", "all": true}`: `"request"`,
	} {
		call := other.Command("curl", "-s", "--unix-socket", d.Socket, "localhost/v1/caches/clean", "-d", body)
		wantText(other, other.OK(call), want)
	}
	wantCached(c, "mine")
}

func TestLayersAreBounded(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := cacheUser(t, d), harness.UserOf(t, d, 0)
	c.Must(d.Start("--config", root.Write("agentd.yaml", "version: 1\n")))
	c.Plain("mkdir old less more")
	wantCached(c, "theirs", "--workspace", "old")
	longAgo := time.Now().AddDate(0, 0, -31)
	c.Must(os.Chtimes(storedLayers(d)[0], longAgo, longAgo))
	for _, workspace := range []string{"less", "more"} {
		c.Allowed("", "head -c 2M /dev/zero >~/.npm/big; echo mine >"+cached, "--workspace", workspace)
	}
	c.Must(syscall.Kill(d.PID(), syscall.SIGHUP))
	c.Until("the old layer to go", func() bool { return len(storedLayers(d)) == 2 })
	root.Write("agentd.yaml", "caches: {size: 3MiB}\n")
	c.Must(syscall.Kill(d.PID(), syscall.SIGHUP))
	c.Until("the less recent layer to go", func() bool { return len(storedLayers(d)) == 1 })
	wantCached(c, "mine", "--workspace", "more")
	wantCached(c, "theirs", "--workspace", "less")
}

func TestWhatLayersOutlast(t *testing.T) {
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := cacheUser(t, d)
	c.Must(d.Start())
	wantCached(c, "theirs")
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	wantCached(c, "mine")

	// After a clean stop nothing is marked as unwritten. After a crash of the machine the mark is another boot's.
	d.Stop(syscall.SIGTERM)
	c.Must(os.Symlink("an earlier boot", storedLayers(d)[0]+"/dirty"))
	c.Must(d.Start())
	wantCached(c, "theirs")

	c.Must(d.Teardown())
	if _, err := os.Lstat(d.State + "/layers"); err == nil {
		t.Error("the teardown left the layers")
	}
}

func TestADamagedLayerOpensNothing(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := cacheUser(t, d)
	c.Must(d.Start())
	wantCached(c, "theirs")
	const listing = "cd; find .ssh .npm notes.txt -printf '%p %m %u %s %T@\n'"
	before := c.Plain(listing)
	file := func(path string) error { return os.WriteFile(path, []byte("garbage"), 0o644) }
	link := func(path string) error { return os.Symlink(c.Home, path) }
	garbage := func(path string) error {
		return errors.Join(os.MkdirAll(path+"/incompat/unknown/a/b/c", 0), file(path+"/#1"), link(path+"/#2"))
	}
	for _, row := range []struct {
		part   string
		damage func(string) error
		want   string
	}{
		{"upper", file, "theirs"}, {"upper", link, "theirs"}, {"work", file, "theirs"}, {"work", link, "theirs"},
		{"work/work", garbage, "mine"}, {"work/work", link, "mine"}, {"work/index", garbage, "mine"},
		{"upper/.npm", link, ""}, {"upper/.npm", file, ""},
	} {
		path := filepath.Join(storedLayers(d)[0], row.part)
		c.Must(os.RemoveAll(path))
		c.Must(row.damage(path))
		got := c.Allowed("", "cat "+cached+"; echo mine >"+cached+"; cd ~/.npm; touch made; "+
			"! cat .ssh/id_ed25519 notes.txt ~/.ssh/id_ed25519")
		if !strings.HasPrefix(got, row.want) || strings.Contains(got, harness.Secret) || strings.Contains(got, "note") {
			t.Errorf("with damage to %s, the sandbox read %q", row.part, got)
		}
	}
	c.OK(c.Ctl("clean"))
	if after := c.Plain(listing); after != before {
		t.Errorf("the home folder had:\n%sand has:\n%s", before, after)
	}
}

// The root of a container is overlayfs, which cannot hold a layer.
func TestAStateFolderOnOverlayfs(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	root := harness.NewAs(t, 0)
	root.Plain("chmod 755 ..; mkdir lower disk state; mount -t tmpfs disk disk; mkdir disk/upper disk/work; " +
		"mount -t overlay -o lowerdir=lower,upperdir=disk/upper,workdir=disk/work root state")
	t.Cleanup(func() { root.Plain("umount --lazy state disk") })
	d := harness.OwnDaemon(t)
	d.State = root.Workspace + "/state"
	c := cacheUser(t, d)
	c.Must(d.Start())
	wantCached(c, "theirs")
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	wantCached(c, "mine")
	wantText(c, c.OK(c.Ctl("doctor")), "kept in memory", "is on overlayfs")
	c.Must(d.Teardown())
	root.Plain("! grep " + d.State + "/ /proc/self/mountinfo")
}

func TestDoctorSaysWhyThereIsNoView(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.NewAs(t, 0)
	wantNoView := func(cmd *exec.Cmd, cause string) {
		t.Helper()
		r := c.Do(cmd)
		wantFailure(c, r, 1, "")
		rows := strings.Join(strings.Fields(r.Out), " ")
		wantText(c, rows, "fail view", cause, "To fix: mend that", "view: shared", "ok reads", "ok network")
	}
	c.Must(d.Start())
	c.OK(c.Ctl("doctor"))
	if left, _ := os.ReadDir(d.State + "/layers"); len(left) > 0 {
		t.Errorf("doctor left %v", left)
	}
	wantNoView(c.Command("setpriv", "--no-new-privs", "agentctl", "doctor"), "no_new_privs")

	// So it is under a copy of an earlier version's unit.
	agentd := d.Program
	d.Program = root.Workspace + "/agentd"
	defer func() { d.Program = agentd }()
	for capability, cause := range map[string]string{"setfcap": "CAP_SETFCAP", "sys_chroot": "CAP_SYS_CHROOT"} {
		d.Stop(syscall.SIGTERM)
		script := "#!/bin/sh\nexec setpriv --bounding-set=-" + capability + " " + agentd + ` "$@"`
		root.Plain("echo " + harness.Quote(script) + " >agentd; chmod +x agentd")
		c.Must(d.Start())
		wantNoView(c.Ctl("doctor"), cause)
	}
}
