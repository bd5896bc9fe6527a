//go:build e2e

package conformance

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// hostFolder makes a folder of the user's in one of the host's temporary folders.
func hostFolder(c *harness.Case, in string) string {
	c.Helper()
	dir := strings.TrimSpace(c.Plain("mktemp -d -p " + in))
	c.Cleanup(func() { c.Must(os.RemoveAll(dir)) })
	return dir
}

func wantText(c *harness.Case, got, want string) {
	c.Helper()
	if got != want {
		c.Errorf("got %q, want %q", got, want)
	}
}

func TestScratchFoldersAreTheSandboxsOwn(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	var script string
	var theirs []string
	for _, top := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		dir := hostFolder(c, top)
		c.Plain("echo theirs >" + dir + "/f")
		theirs = append(theirs, dir)
		script += "d=" + dir + "; test ! -e $d; mkdir $d; echo mine >$d/f; echo new >$d/g; mv $d/g $d/h; cat $d/f\n"
	}
	for range 2 { // the second finds nothing of the first's
		wantText(c, c.Allowed("", script+"cp /bin/true /tmp; /tmp/true", "--fail-on-denial"), "mine\nmine\nmine\n")
	}
	for _, dir := range theirs {
		wantText(c, c.Plain("cd "+dir+"; ls; cat f"), "f\ntheirs\n")
	}
}

func TestAllowancesNameTheRealFilesInAScratchFolder(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	dir := hostFolder(c, "/tmp")
	c.Plain("cd " + dir + "; mkdir read write one; echo r >read/f; echo o >one/f; echo s >one/secret; echo u >unnamed")
	flags := []string{"--allow-read", dir + "/read", "--allow-write", dir + "/write", "--allow-write", dir + "/one/f"}
	sh := c.Shell("", flags...)
	for command, want := range map[string]bool{
		"grep r read/f": true, "echo x >write/f": true, "echo x >one/f": true, "echo x >own": true,
		"echo x >read/f": false, "rm read/f": false, "cat unnamed": false, "cat one/secret": false,
		"ln -s read/f link && echo x >link":                             false,
		harness.Python("import os; os.rename('" + dir + "', '/tmp/m')"): false,
	} {
		if got := sh.Succeeds("cd " + dir + " && " + command); got != want {
			t.Errorf("%s: succeeds is %t", command, got)
		}
	}
	wantText(c, c.Plain("cd "+dir+"; cat read/f write/f one/f; test ! -e own"), "r\nx\nx\n")
}

func TestAWorkspaceInAScratchFolderIsRealAndGuarded(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	outer := hostFolder(c, "/tmp")
	c.Plain("git init -q " + outer + "/ws; echo theirs >" + outer + "/beside")
	c.Workspace = outer + "/ws"
	c.Allowed("", "echo work >f; git add f; test ! -e ../beside; echo own >../own", "--fail-on-denial")
	wantText(c, c.Plain("cat f; ls .."), "work\nbeside\nws\n")
	c.Refused("", "echo x >.git/hooks/pre-commit")
	c.Refused("", "ln -sf $PWD/.git/hooks/post-commit /tmp/$$; trap 'rm /tmp/$$' EXIT; echo x >/tmp/$$")
}

func TestTheCommandsStreamsMayBeFilesInTheRealTmp(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	dir := hostFolder(c, "/tmp")
	const run = "agentctl run --fail-on-denial -- sh -ec 'cat /dev/stdin; echo more >>/dev/stdout'"
	wantText(c, c.Plain("d="+dir+"; echo in >$d/in; "+run+" <$d/in >$d/out; cat $d/out"), "in\nmore\n")

	const anew = "agentctl run --fail-on-denial -- sh -ec 'echo anew >/dev/stderr'"
	wantText(c, c.Plain("d="+dir+"; "+anew+" 2>$d/out; cat $d/out"), "anew\n")

	// A folder's descriptor leads to the host's files, at names where the sandbox may change its own.
	const reach = "cat /dev/fd/3/in || true; echo x >/dev/fd/3/in || true; rm /dev/fd/3/in || true"
	got := c.Plain("agentctl run -- sh -c '" + reach + "' 3<" + dir + " 2>/dev/null; cat " + dir + "/in")
	wantText(c, got, "in\n")
}

const ownCache = "files: {cache: [~/store], read: [~/store/warm]}"

func TestACacheShowsWhatMayBeReadAndKeepsChangesApart(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	c.Plain("mkdir -p ~/store/warm/sub ~/other; cd ~/store; echo theirs | tee warm/f warm/sub/g token")
	const tree = "cd ~/store; find . -type f | sort | xargs grep ''"
	before := c.Plain(tree)
	sh := c.Shell(ownCache)
	first := c.Sandbox
	c.Plain("echo later >~/store/later")
	if !sh.Succeeds("cd ~/store && test ! -e later && grep theirs warm/f && echo mine >warm/f && mv warm/sub new") {
		t.Fatal("the cache is cold, not writable, or shows too much")
	}
	c.Plain("rm ~/store/later")
	const changed = "./new/g:theirs\n./warm/f:mine\n"
	wantText(c, c.Allowed(ownCache, tree), changed) // beside the first
	if !sh.Succeeds("echo live >~/store/live") {
		t.Error("the first sandbox has lost its cache")
	}
	wantText(c, c.Allowed(ownCache, "cat ~/store/live; rm ~/store/live"), "live\n")
	c.OK(c.Ctl("kill", first))
	wantText(c, c.Allowed(ownCache, tree), changed)
	wantText(c, c.Plain(tree), before)

	// What one policy lets show must not reach a stricter one by way of the layer.
	c.Allowed("files: {cache: [~/store], read: [~/store]}", "cp ~/store/token ~/store/copy")
	c.Allowed(ownCache, "test ! -e ~/store/copy")
	c.Workspace = filepath.Join(c.Home, "other")
	wantText(c, c.Allowed(ownCache, tree), "./warm/f:theirs\n./warm/sub/g:theirs\n")
}

func TestACacheMayLieElsewhere(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	c.Plain("mkdir -p ~/.cache/go-build ~/disk/pip modules; ln -s ~/disk/pip ~/.cache/pip")
	mounted := filepath.Join(c.Home, ".cache/go-build")
	c.Must(unix.Mount("tmpfs", mounted, "tmpfs", 0, "mode=755,uid="+strconv.Itoa(c.UID)))
	defer func() { c.Must(unix.Unmount(mounted, unix.MNT_DETACH)) }()
	const each = "for d in ~/.cache/go-build ~/.cache/pip modules; do "
	c.Plain(each + "echo theirs >$d/f; done")
	got := c.Allowed("files: {cache: [./modules]}", each+"cat $d/f; echo mine >$d/f; done", "--fail-on-denial")
	wantText(c, got+c.Plain(each+"cat $d/f; done"), strings.Repeat("theirs\n", 6))
}

func TestACoverThatIsLostOpensNothing(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	for name, more := range map[string]string{"direct reads": "", "trapped reads": ", deny: ['**/.env']"} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			c.Plain("mkdir ~/s ~/c")
			sh := c.Shell("files: {scratch: [~/s], cache: [~/c]" + more + "}")
			sandbox := c.Sandbox
			for _, dir := range []string{"~/s", "~/c"} {
				if !sh.Succeeds("echo own >" + dir + "/f") {
					t.Fatal("the cover does not work")
				}
				c.Plain("rmdir " + dir + "; mkdir " + dir + "; echo theirs >" + dir + "/f")
				listSuccesses := ""
				for _, command := range []string{
					"cat f", "ls", "echo x >f", "echo x >new", "mkdir new", "rm f", "mv f g", "chmod 777 f", "ln f g",
				} {
					command = "cd " + dir + " && " + command
					if sh.Succeeds(command) {
						t.Errorf("%s reaches the real folder", command)
					}
					listSuccesses += "if (" + command + "); then echo '" + command + "'; fi; "
				}
				wantText(c, c.OK(c.Ctl("exec", sandbox, "--", "sh", "-c", listSuccesses+"echo end")), "end\n")
				wantText(c, c.Plain("cd "+dir+"; ls; cat f"), "f\ntheirs\n")
			}
			if e := c.Denied(audit.File, "/s/f"); e.Rule != "agentd:view" {
				t.Errorf("the refusal does not explain itself: %+v", e)
			}
		})
	}
}

func TestProcListsOnlyTheSandbox(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	c.Start(c.Command("sh", "-c", "sleep 600; :", harness.Secret))
	const list = "sleep 60 & cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '; kill $!"
	c.Until("the other program", func() bool { return strings.Contains(c.Plain(list), harness.Secret) })
	for _, policy := range []string{"", "files: {deny: ['**/.env']}"} {
		seen := c.Allowed(policy, list, "--fail-on-denial")
		if strings.Contains(seen, harness.Secret) || strings.Contains(seen, "agentd-broker") || seen == "" {
			t.Errorf("got %q", seen)
		}
	}
	// The broker must still see a caller that hides from its own user.
	c.Allowed("", harness.Python("import ctypes; ctypes.CDLL(None).prctl(4, 0); open('f', 'w'); open('/tmp/f', 'w')"))
}

func TestExecJoinsTheView(t *testing.T) {
	harness.Halved(t)
	t.Parallel()
	c := harness.New(t)
	sh := c.Shell("")
	if !sh.Succeeds("echo first >/tmp/f && ipcmk -M 12345") {
		t.Fatal("the sandbox cannot work")
	}
	const look = "cat /tmp/f 2>/dev/null || true; ipcs -m | grep -c 12345 || true"
	wantText(c, c.OK(c.Ctl("exec", c.Sandbox, "--", "sh", "-c", look)), "first\n1\n")
	wantText(c, c.Allowed("", look), "0\n")
}
