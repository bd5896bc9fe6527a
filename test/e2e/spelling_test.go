//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// spellingMount mounts a new file system at a folder of the workspace, or skips the test if the kernel has none such.
func spellingMount(c *harness.Case, name, mkfs, options string) string {
	c.Helper()
	dir, image := filepath.Join(c.Workspace, name), filepath.Join(c.Home, "image")
	c.Must(os.MkdirAll(dir, 0o755))
	c.Plain("truncate -s 16M " + image + "; " + mkfs + " " + image)
	_ = exec.Command("modprobe", "loop").Run() // it may be built in
	if out, err := exec.Command("mount", "-o", "loop,"+options, image, dir).CombinedOutput(); err != nil {
		c.Skipf("needs a kernel that mounts what %s makes: %s", mkfs, out)
	}
	c.Cleanup(func() { c.Must(unix.Unmount(dir, unix.MNT_DETACH)) })
	_ = os.Chown(dir, c.UID, c.UID) // FAT has no owners
	return dir
}

const spellingFAT, spellingFATOptions = "mkfs.vfat", "umask=0,iocharset=ascii"

func TestAWorkspaceThatIgnoresCaseIsRefused(t *testing.T) {
	for _, kind := range []struct{ name, mkfs, options, prepare, why string }{
		{"vfat", spellingFAT, spellingFATOptions, "true", "ignores case"},
		{"casefold", "mkfs.ext4 -q -O casefold", "rw", "chattr +F .", "can be made to ignore case"},
		{"jfs", "mkfs.jfs -q -O", "rw", "true", "ignores case"}, // which only trying a name can tell
	} {
		t.Run(kind.name, func(t *testing.T) {
			c := harness.New(t)
			top := spellingMount(c, "disk", kind.mkfs, kind.options)
			c.Plain("mkdir disk/project")
			c.Workspace = top + "/project"
			// It is empty now. Under casefold it is exact too, but a sandbox could change that.
			wantFailure(c, c.Do(c.Confined("", "true")), 125, kind.why)
			c.Plain(kind.prepare + "; mkdir -p .git/hooks; test -d .GIT/HOOKS")
			wantFailure(c, c.Do(c.Confined("", "touch .GIT/hooks/pre-commit")), 125, kind.why)
			// Nothing can be changed under this policy, so only a folder that ignores case already matters.
			hides := filepath.Join(c.Home, "hides.yaml")
			const text = "{version: 1, extends: [], files: {read: [.], deny: [./.git/hooks]}}"
			c.Must(os.WriteFile(hides, []byte(text), 0o644))
			wantFailure(c, c.Do(c.Confined("", "ls .GIT/HOOKS", "--policy", hides)), 125, "ignores case")
			p := attachStart(c, c.Command("cat"))
			wantFailure(c, c.Attach(p.pid, ""), 2, kind.why)
		})
	}
}

func TestAMountThatIgnoresCaseMattersOnlyBeneathARestriction(t *testing.T) {
	c := harness.New(t)
	dir := spellingMount(c, "usb stick", spellingFAT, spellingFATOptions)
	c.Plain("cd 'usb stick'; echo secret >long-secret-name.pem; test -f LONG-S~1.PEM")
	for _, restriction := range []string{
		`deny: ["**/*.pem"]`, `protect: ["./usb stick/long-secret-name.pem"]`, `no_delete: ["./*/kept"]`,
	} {
		wantFailure(c, c.Do(c.Confined("files: {"+restriction+"}", "true")), 125, dir+" ignores case")
	}
	// All of it is denied under any name, and the default's restrictions do not reach into it.
	c.Refused(`files: {deny: ["./usb stick", "**/*.pem"]}`, "cat usb*/LONG-S~1.PEM")
	if !c.Shell("grants: all").Succeeds("touch 'usb stick/new'") {
		t.Error("the mount cannot be written")
	}
	next := c.Write("../next.yaml", "version: 1\ngrants: all\nfiles: {deny: [\"**/*.pem\"]}\n")
	r := c.Do(c.Ctl("reload", c.Sandbox, "--policy", next))
	if r.Status == 0 || !strings.Contains(r.Err, "ignores case") {
		t.Errorf("reload: %+v", r)
	}
}

// Trying a name must not take two files for one.
func TestNamesThatDifferInCaseAreNoSecondSpelling(t *testing.T) {
	c := harness.New(t)
	c.Plain("mkdir lower upper work merged; touch lower/a; ln lower/a lower/A")
	options := strings.ReplaceAll("lowerdir=./lower,upperdir=./upper,workdir=./work", "./", c.Workspace+"/")
	c.Workspace += "/merged"
	if err := unix.Mount("overlay", c.Workspace, "overlay", 0, options); err != nil {
		t.Skipf("needs a folder that overlayfs takes: %v", err)
	}
	t.Cleanup(func() { c.Must(unix.Unmount(c.Workspace, unix.MNT_DETACH)) })
	c.Allowed("", "test -f A")
}
