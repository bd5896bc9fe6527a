//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
)

const boxPolicy = "network: {allow: [ok.test]}\nsyscalls: {deny: [uname]}"

// What boxPolicy allows, and what it refuses.
var (
	boxWork = "cat file; touch new; chown 0:0 new; rm new; wget -qO- http://ok.test; " +
		"httpd -p 8000; wget -qO- http://" + boxAddress + ":8000/file; sleep 600 & kill $!; cat /proc/self/stat"
	boxBreaches = []string{
		"cat /data/secret", "touch /etc/new", "wget -qO- http://no.test", "wget -qO- http://" + boxSite,
		`test "$(uname)" = Linux`,
	}
)

func (b *box) breachesWork() {
	b.Helper()
	b.OK(b.exec(strings.Join(boxBreaches, "\n") + "\nrm /etc/new"))
}

// wantNamed checks the last sandbox's refusals.
func (b *box) wantNamed() {
	b.Helper()
	want := b.id
	if b.spec.Linux.Cgroup == "" {
		want = "mnt-"
	}
	for kind, target := range map[audit.Kind]string{
		audit.File: "/data/secret", audit.DNS: "no.test", audit.Net: ":80", audit.Syscall: "uname",
	} {
		e := b.Denied(kind, target)
		if !strings.HasPrefix(e.Sandbox.Container, want) || kind == audit.File && e.Target != target {
			b.Errorf("the event does not name %s in the container %s: %+v", target, want, e)
		}
	}
}

func (b *box) awaitEnd() {
	b.Helper()
	b.Until("the sandbox to end", func() bool {
		isIt := func(s api.Sandbox) bool { return s.Name == b.Sandbox }
		return !slices.ContainsFunc(harness.Rows[api.Sandbox](b.Case, "ps"), isIt)
	})
}

func TestAContainerIsAttachedAsAWhole(t *testing.T) {
	bothKinds(t, func(b *box) {
		b.start()
		b.breachesWork()
		earlier := b.StartShell(b.exec("exec sh"))
		attachOK(b.Case, b.pid, boxPolicy)

		if earlier.Succeeds("cat /data/secret") || !earlier.Succeeds("cat file") {
			b.Error("a process that the runtime had started before is not under the policy")
		}
		b.OK(b.exec(boxWork))
		b.refuses(boxBreaches...)
		b.wantNamed()
		// As without a sandbox, nothing inside can kill the first process.
		b.OK(b.exec("kill -KILL 1"))
		b.OK(b.exec("true"))

		b.OK(b.crun("kill", b.id, "KILL"))
		b.awaitEnd()
	})
}

func TestTheRuntimeKeepsAnAttachedContainer(t *testing.T) {
	t.Parallel()
	if isHybrid() {
		t.Skip("needs a host with cgroup v2 alone")
	}
	b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
	b.start()
	attachOK(b.Case, b.pid, "")
	own := filepath.Dir(proc.Cgroup(b.pid))
	if own != b.spec.Linux.Cgroup {
		t.Errorf("its processes are in %s", proc.Cgroup(b.pid))
	}

	const many = "for i in 1 2 3 4 5 6 7 8; do sleep 1 & done; wait"
	b.OK(b.exec(many))
	b.OK(b.crun("update", "--pids-limit", "6", b.id))
	b.refuses(many)
	b.OK(b.crun("update", "--pids-limit", "100", b.id))

	b.OK(b.crun("pause", b.id))
	wantText(b.Case, b.OK(b.crun("state", b.id)), "paused")
	b.OK(b.crun("resume", b.id))

	b.OK(b.crun("delete", "--force", b.id))
	b.awaitEnd()
	tree, err := cgroup.Find(b.daemon.State)
	b.Must(err)
	if cgroup.Group(tree.Mount()).Child(own).Exists() {
		t.Errorf("the cgroup %s is left", own)
	}
}

func TestWhatCannotBeConfinedInAContainerNeverRuns(t *testing.T) {
	t.Parallel()
	b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
	b.start()
	b.OK(b.crun("exec", "--user", "7", b.id, "agentctl", "--version"))
	attachOK(b.Case, b.pid, "commands: {deny: [/bin/agentctl]}")
	b.OK(b.Ctl("pause", b.Sandbox))
	waiting := b.exec("true")
	b.Start(waiting)
	b.OK(b.Ctl("resume", b.Sandbox))
	if status := b.Wait(waiting); status != 0 {
		t.Errorf("a process that came during a pause exited %d", status)
	}
	wantFailure(b.Case, b.Do(b.crun("exec", "--user", "7", b.id, "touch", "/tmp/ran")), 137, "belongs to uid 7")
	wantFailure(b.Case, b.Do(b.crun("exec", b.id, "agentctl", "--version")), 137, "commands.deny")
	b.Denied(audit.Exec, "/bin/agentctl")
	b.Plain("test ! -e root/tmp/ran")
	wantFailure(b.Case, b.Do(b.Ctl("exec", b.Sandbox, "--", "true")), 125, "start the command in there")
}

func TestAContainerOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	d := harness.OwnDaemon(t)
	b := newBox(harness.UserOf(t, d, 0), d)
	b.Must(d.Start())
	b.start()
	attachOK(b.Case, b.pid, boxPolicy)
	inside := b.StartShell(b.exec("exec sh"))
	d.Stop(syscall.SIGKILL)
	if inside.Succeeds("cat /data/secret") || !inside.Succeeds("touch meanwhile") {
		t.Error("the rules do not hold without a daemon")
	}

	// A new process waits for the next daemon.
	late := b.crun("exec", "--cwd", "/work", "--pid-file", "late", b.id,
		"sh", "-c", "cat /data/secret >leak; touch ran")
	b.Start(late)
	b.Until("the process to be stopped", func() bool {
		text, _ := os.ReadFile(filepath.Join(b.Workspace, "late"))
		pid, _ := strconv.Atoi(string(text))
		status, _ := proc.ReadStatus(pid)
		return strings.HasPrefix(status.Text("State"), "T")
	})
	b.Must(d.Start())
	b.Wait(late)
	b.Plain("cd root/work; test -e ran; test ! -s leak")
	b.OK(b.exec(boxWork))
	b.refuses(boxBreaches...)
	b.wantNamed()
}

func TestAContainerThatCannotBeConfinedIsLeftAsItWas(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
	b.start()
	before := attachSnapshot(b.pid)
	wantFailure(b.Case, b.Attach(b.pid, "", "--workspace", "/absent"), 2, "the workspace /absent")
	wantFailure(b.Case, b.Attach(b.pid, "", "--allow-read", "data"), 2, "its whole path in the container")
	wantFailure(b.Case, b.Attach(b.pid, "", "--checkpoint"), 2, "no checkpoint inside a container")
	wantFailure(b.Case, b.Attach(b.pid, "", "--allow-git", "fetch"), 2, "would run on the host")
	stranger := harness.New(t)
	wantFailure(stranger, stranger.Attach(b.pid, ""), 1, "only root may")
	other := b.StartShell(b.crun("exec", "--user", "7", b.id, "sh"))
	wantFailure(b.Case, b.Attach(b.pid, ""), 1, "belongs to uid 7")
	other.Send("kill $$")
	b.Wait(other.Cmd)
	b.StartShell(b.exec("exec busybox unshare -Um sh"))
	wantFailure(b.Case, b.Attach(b.pid, ""), 1, "cannot be confined as a whole")
	if after := attachSnapshot(b.pid); !strings.HasPrefix(after, before) { // orphans may have come to it
		t.Errorf("the process changed from %s to %s", before, after)
	}
	b.breachesWork()
}

func TestRunInsideAContainer(t *testing.T) {
	bothKinds(t, func(b *box) {
		b.mountSocket()
		b.Write("root/root/.npmrc", "//ok.test/:_authToken="+harness.Secret+"\nfund=false\n")
		b.start()
		b.breachesWork()
		b.Write("root/root/policy.yaml", "version: 1\n"+boxPolicy)
		b.Sandbox = b.id[:12]
		run := "agentctl run --name " + b.Sandbox + " --policy /root/policy.yaml -- sh"
		b.OK(b.exec(run + " -ec " + harness.Quote(boxWork)))

		const fixedName = " -ec 'busybox mkdir -p ${TMPDIR:-/tmp}/tool; touch ${TMPDIR:-/tmp}/tool/file'"
		b.OK(b.exec(run + fixedName + "; " + run + fixedName))

		shell := b.StartShell(b.exec("exec " + run))
		for _, script := range append(boxBreaches, "kill -0 1", "agentctl ps", "cat /root/.npmrc") {
			if shell.Succeeds(script) {
				b.Errorf("%q was not refused", script)
			}
		}
		b.wantNamed()
		wantText(b.Case, b.OK(b.exec("agentctl exec "+b.Sandbox+" -- agentctl explain")), "/data/secret")
		b.OK(b.exec("agentctl grant " + b.Sandbox + " --allow-host no.test"))
		if !shell.Succeeds("wget -qO- http://no.test") {
			b.Error("the grant does not hold")
		}
		b.OK(b.exec("agentctl kill " + b.Sandbox))
		b.Until("its folder to go", func() bool { return b.Plain("ls root/tmp") == "" })
	})
}

func TestACredentialStaysOutsideASandboxInAContainer(t *testing.T) {
	harness.Slow(t)
	bothKinds(t, func(b *box) {
		b.mountSocket()
		b.Plain("mkdir -p root/etc/ssl; cp $SSL_CERT_FILE root/etc/ssl/cert.pem")
		b.Write("root/root/policy.yaml", "version: 1\ncredentials: [{env: TOKEN, host: ok.test, url_env: URL, "+
			`header: "Authorization: Bearer {}"}]`)
		harness.Rig.World.Mux.HandleFunc("/"+b.id, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+harness.Secret)
		})
		b.start()
		const run = "TOKEN=" + harness.Secret + " agentctl run --policy /root/policy.yaml -- "
		said := b.OK(b.exec(run + `sh -c 'wget -qO- $URL/` + b.id + `; echo " $TOKEN"'`))
		if !strings.HasPrefix(said, "true ") || strings.Contains(said, harness.Secret) {
			b.Errorf("the sandbox said %q", said)
		}
	})
}

// To mount the socket is not to hand over the host.
func TestAContainersRootHasNoSayOutside(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
	b.mountSocket()
	b.start()
	b.Shell("")
	outside := b.Sandbox
	wantText(b.Case, b.OK(b.Ctl("ps")), outside)
	b.OK(b.exec("agentctl run --name inside -- sh -c true"))
	seen := b.OK(b.exec("agentctl ps; agentctl events --json"))
	if strings.Contains(seen, outside) || !strings.Contains(seen, `"name":"inside"`) {
		t.Errorf("the container sees:\n%s", seen)
	}
	b.OK(b.exec("agentctl doctor"))
	wantFailure(b.Case, b.Do(b.exec("agentctl kill "+outside)), 1, "no running sandbox")
	wantFailure(b.Case, b.Do(b.exec(fmt.Sprint("agentctl attach ", os.Getpid()))), 1, "there is no process")
}

// The daemon reads a container's files without the container's device filter.
func TestTheDaemonOpensNoDeviceOfAContainers(t *testing.T) {
	t.Parallel()
	b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
	b.start()
	spaces, err := namespace.Open(b.pid)
	b.Must(err)
	defer spaces.Close()
	read := func(enter func() error) error {
		return namespace.OnThread(func() error {
			b.Must(enter())
			_, err := os.ReadFile("/dev/null")
			_, unfollowed := os.Stat("/proc/1/root/.")
			return errors.Join(err, unfollowed)
		})
	}
	b.Must(read(spaces.Enter))
	if err := read(spaces.EnterCopy); !errors.Is(err, syscall.EACCES) || !errors.Is(err, syscall.ELOOP) {
		t.Errorf("in the copy: %v", err)
	}
	b.OK(b.exec("cat /dev/null /proc/1/root/work/file"))
}

// Docker and Podman give each container a profile where AppArmor is on. The broker must act under it too.
func TestAContainersAppArmorProfileHolds(t *testing.T) {
	t.Parallel()
	b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
	b.spec.Process.Profile = loadAppArmor(b.Case, `flags=(attach_disconnected,mediate_deleted) {
		network, capability, file, unix, signal, ptrace (trace,read,tracedby,readby), deny mount,
		deny /work/profiled w,
	}`)
	b.start()
	attachOK(b.Case, b.pid, boxPolicy)
	b.OK(b.exec(boxWork))
	b.refuses("touch profiled", "cat /data/secret")
}
