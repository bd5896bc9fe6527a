//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestTheHookConfinesFromTheFirstInstruction(t *testing.T) {
	bothKinds(t, func(b *box) {
		b.spec.Process.Args = []string{"sh", "-c", "cat /data/secret; wget -qO- http://ok.test; exec sleep 600"}
		b.annotate("--allow-host ok.test")
		b.start()
		b.Until("the container's output", func() bool { return strings.Contains(b.Plain("cat output"), "hello") })
		if said := b.Plain("cat output"); strings.Contains(said, harness.Secret) {
			b.Errorf("the container said %q", said)
		}
		b.Denied(audit.File, "/data/secret")
		b.refuses("cat /data/secret", "wget -qO- http://no.test")
	})
}

func TestTheHookStartsNoContainerThatItCannotConfine(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	run := func(prepare func(*box)) harness.Result {
		b := newBox(harness.NewAs(t, 0), harness.Rig.Daemon)
		b.spec.Process.Args = []string{"cat", "/data/secret"}
		b.annotate("")
		prepare(b)
		b.bundle()
		return b.Do(b.crun("run", b.id))
	}
	if r := run(func(b *box) { b.spec.Annotations = nil }); r.Status != 0 || !strings.Contains(r.Out, harness.Secret) {
		t.Errorf("without the annotation: %+v", r)
	}
	for why, prepare := range map[string]func(*box){
		"unknown flag: --policy": func(b *box) { b.annotate("--policy /etc/shadow") },
		"help requested":         func(b *box) { b.annotate("-h ok.test") },
		"no annotation":          func(b *box) { b.spec.Annotations = map[string]string{"agentd.profile": "strict"} },
		`"absent"`:               func(b *box) { b.annotate("--profile absent") },
		"cannot reach agentd":    func(b *box) { b.spec.Hooks["createRuntime"][0].Env[0] += ".absent" },
		"--workspace":            func(b *box) { b.spec.Process.Cwd = "/" },
	} {
		if r := run(prepare); r.Status == 0 || r.Out != "" || !strings.Contains(r.Err, why) {
			t.Errorf("%s: %+v", why, r)
		}
	}
}

func TestAContainerThatWaitsToStartKeepsItsDaemonOrEnds(t *testing.T) {
	t.Parallel()
	harness.Slow(t)
	d := harness.OwnDaemon(t)
	b := newBox(harness.UserOf(t, d, 0), d)
	b.Must(d.Start("--exit-when-idle", "2s"))
	b.annotate("")
	b.create()
	first, err := proc.Pin(b.pid)
	b.Must(err)
	defer first.Close()
	time.Sleep(4 * time.Second)
	b.OK(b.Ctl("ps"))
	b.Must(d.Teardown())
	b.Until("the container to end", func() bool { return !first.Alive() })
}

func TestPodman(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	for name, uid := range map[string]int{"rootful": 0, "rootless": rig.UID} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := harness.OwnDaemon(t)
			d.Socket = filepath.Join(d.Socket+".d", filepath.Base(api.DefaultSocket))
			c := harness.UserOf(t, d, uid)
			c.Must(d.Start())
			root := buildRoot(c)
			podman := podmanOf(c, d)
			run := func(flags []string, command ...string) *exec.Cmd {
				const common = "run --rm --network none --cgroups disabled --workdir /work " +
					"--ulimit nofile=1024:1024 --ulimit nproc=4096:4096"
				return podman(slices.Concat(strings.Fields(common), flags, []string{"--rootfs", root}, command)...)
			}
			c.OK(run(nil, "cat", "/data/secret"))

			// As in the recipes.
			const client = "/usr/local/bin/agentctl"
			mounts := []string{
				"-v", filepath.Dir(d.Socket) + ":/run/agentd:ro", "-v", harness.Rig.Bin + "/agentctl:" + client + ":ro",
			}
			r := c.Do(run(mounts, client, "run", "--", "cat", "file", "/data/secret"))
			if r.Status != 1 || r.Out != "mine\n" || !strings.Contains(r.Err, "read /data/secret") {
				t.Errorf("with the socket: %+v", r)
			}

			c.Sandbox = "podman-" + name
			annotated := []string{"--detach", "--annotation", "agentd.attach=--name " + c.Sandbox}
			id := strings.TrimSpace(c.OK(run(annotated, "sleep", "600")))
			c.OK(podman("exec", id, "cat", "file"))
			wantFailure(c, c.Do(podman("exec", id, "cat", "/data/secret")), 1, "Permission denied")
			c.Denied(audit.File, "/data/secret")
			c.OK(podman("stop", "--time", "0", id))
			(&box{Case: c}).awaitEnd()
		})
	}
}

// podmanOf returns what makes a user's podman commands. They have the packaged hook, and keep all in the user's home.
func podmanOf(c *harness.Case, d *rig.Daemon) func(args ...string) *exec.Cmd {
	c.Helper()
	packaged, err := os.ReadFile("packaging/oci-hook.json")
	c.Must(err)
	installed := fmt.Sprintf(`"%s/agentctl", "env": ["AGENTD_SOCKET=%s"]`, harness.Rig.Bin, d.Socket)
	c.Write("../hooks/agentd.json", strings.Replace(string(packaged), `"/usr/bin/agentctl"`, installed, 1))
	settings := c.Write("../containers.conf", fmt.Sprintf(`[engine]
hooks_dir = ["%[1]s/hooks"]
tmp_dir = "%[1]s/tmp"
lock_type = "file"
events_logger = "none"
cgroup_manager = "cgroupfs"
runtime = "crun"
[network]
network_config_dir = "%[1]s/networks"
`, c.Home))
	c.Plain("mkdir -m 700 ../x")
	c.Env = append(c.Env, "CONTAINERS_CONF="+settings, "XDG_RUNTIME_DIR="+c.Home+"/x")
	running := "/tmp/" + filepath.Base(c.Home) // the home's path is too long for this
	podman := func(args ...string) *exec.Cmd {
		own := []string{"--root", c.Home + "/store", "--runroot", running, "--storage-driver", "vfs"}
		return runtimeCommand(c, "podman", append(own, args...)...)
	}
	c.Cleanup(func() {
		c.Do(podman("rm", "--force", "--time", "0", "--all"))
		c.Do(podman("system", "migrate")) // which ends the process that keeps a user's namespaces
		c.Must(os.RemoveAll(running))
	})
	return podman
}
