//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// These exist only in a box's own network.
const (
	boxNameserver = "127.0.0.11"
	boxSite       = "127.0.0.12"
	boxAddress    = "198.51.100.254"
)

// box is a container that crun runs, on a root folder of busybox and agentctl. It is rootless unless its case is
// root's.
type box struct {
	*harness.Case
	daemon   *rig.Daemon
	id, root string
	spec     ociSpec
	pid      int
}

type ociSpec struct {
	Version     string               `json:"ociVersion"`
	Root        map[string]string    `json:"root"`
	Process     ociProcess           `json:"process"`
	Mounts      []ociMount           `json:"mounts"`
	Annotations map[string]string    `json:"annotations,omitempty"`
	Hooks       map[string][]ociHook `json:"hooks,omitempty"`
	Linux       ociLinux             `json:"linux"`
}

type ociProcess struct {
	User         map[string]int      `json:"user"`
	Args         []string            `json:"args"`
	Env          []string            `json:"env"`
	Cwd          string              `json:"cwd"`
	Capabilities map[string][]string `json:"capabilities"`
	Profile      string              `json:"apparmorProfile,omitempty"`
}

type ociMount struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options,omitempty"`
}

type ociHook struct {
	Path string   `json:"path"`
	Args []string `json:"args"`
	Env  []string `json:"env"`
}

type ociLinux struct {
	Namespaces []map[string]string `json:"namespaces"`
	Cgroup     string              `json:"cgroupsPath,omitempty"`
	UIDs       []map[string]int    `json:"uidMappings,omitempty"`
	GIDs       []map[string]int    `json:"gidMappings,omitempty"`
}

// bothKinds runs a test in a container of root's, and in a rootless one.
func bothKinds(t *testing.T, test func(*box)) {
	t.Parallel()
	for name, uid := range map[string]int{"rootful": 0, "rootless": rig.UID} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newBox(harness.NewAs(t, uid), harness.Rig.Daemon))
		})
	}
}

// buildRoot makes a root folder with a workspace /work, and with /data/secret outside that.
func buildRoot(c *harness.Case) string {
	c.Helper()
	c.Write("root/data/secret", harness.Secret+"\n")
	c.Write("root/work/file", "mine\n")
	c.Write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	c.Write("root/etc/hosts", "127.0.0.1 localhost\n")
	c.Write("root/etc/resolv.conf", "nameserver "+boxNameserver+"\n")
	c.Plain(`cd root; mkdir bin root run tmp; chmod 1777 tmp; cp /bin/busybox "$(command -v agentctl)" bin
		ln -s busybox bin/sh; for name in cat sleep wget httpd uname ls rm touch ps kill chown; do
			ln -s busybox bin/$name
		done`)
	return filepath.Join(c.Workspace, "root")
}

func newBox(c *harness.Case, d *rig.Daemon) *box {
	c.Helper()
	var random [32]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	b := &box{Case: c, daemon: d, id: hex.EncodeToString(random[:]), root: buildRoot(c)}
	capabilities := []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL", "CAP_SETUID", "CAP_SETGID"}
	b.spec = ociSpec{
		Version: "1.0.2", Root: map[string]string{"path": b.root},
		Process: ociProcess{
			User: map[string]int{"uid": 0, "gid": 0}, Args: []string{"sleep", "600"}, Cwd: "/work",
			Env: []string{"PATH=/bin", "HOME=/root"},
			Capabilities: map[string][]string{
				"bounding": capabilities, "effective": capabilities, "permitted": capabilities,
			},
		},
		Mounts: []ociMount{
			{"/proc", "proc", "proc", nil}, {"/dev", "tmpfs", "tmpfs", []string{"mode=755"}},
			{"/dev/pts", "devpts", "devpts", []string{"newinstance", "ptmxmode=0666"}},
		},
	}
	kinds := []string{"pid", "mount", "ipc", "network", "uts", "cgroup"}
	if c.UID == 0 && !isHybrid() {
		b.spec.Linux.Cgroup = "/agentd-test-" + b.id
	}
	if c.UID != 0 {
		kinds = append(kinds, "user")
		b.spec.Linux.UIDs = []map[string]int{{"containerID": 0, "hostID": c.UID, "size": 1}}
		b.spec.Linux.GIDs = b.spec.Linux.UIDs
	}
	for _, kind := range kinds {
		b.spec.Linux.Namespaces = append(b.spec.Linux.Namespaces, map[string]string{"type": kind})
	}
	return b
}

// mountSocket lets agentctl work inside.
func (b *box) mountSocket() {
	socket := ociMount{"/run/agentd/agentd.sock", "bind", b.daemon.Socket, []string{"bind"}}
	b.spec.Mounts = append(b.spec.Mounts, socket)
}

// annotate gives it the hook, and the annotation that asks for that.
func (b *box) annotate(flags string) {
	b.Sandbox = b.id[:12]
	b.spec.Annotations = map[string]string{"agentd.attach": "--name " + b.Sandbox + " " + flags}
	b.spec.Hooks = map[string][]ociHook{"createRuntime": {{
		Path: filepath.Join(harness.Rig.Bin, "agentctl"), Args: []string{"agentctl", "oci-hook"},
		Env: []string{"AGENTD_SOCKET=" + b.daemon.Socket},
	}}}
}

const hybridMount = "/sys/fs/cgroup/unified"

func isHybrid() bool {
	_, err := os.Stat(hybridMount + "/cgroup.procs")
	return err == nil
}

// runtimeCommand is Command for crun and podman. They refuse a host with both versions of cgroups even if they are to
// use none, so there they are shown only the second.
func runtimeCommand(c *harness.Case, name string, args ...string) *exec.Cmd {
	if !isHybrid() {
		return c.Command(name, args...)
	}
	script := fmt.Sprintf(`mount --bind %s /sys/fs/cgroup; exec setpriv --reuid %d --regid %[2]d --clear-groups "$@"`,
		hybridMount, c.UID)
	cmd := c.Command("unshare", append([]string{"--mount", "sh", "-ec", script, "sh", name}, args...)...)
	cmd.SysProcAttr.Credential = nil
	return cmd
}

func (b *box) crun(args ...string) *exec.Cmd {
	manager := "cgroupfs"
	if b.spec.Linux.Cgroup == "" {
		manager = "disabled"
	}
	own := []string{"--root", b.Home + "/crun", "--cgroup-manager", manager}
	return runtimeCommand(b.Case, "crun", append(own, args...)...)
}

// bundle writes the container's configuration, and has it deleted when the test ends.
func (b *box) bundle() {
	b.Helper()
	text, err := json.Marshal(b.spec)
	b.Must(err)
	b.Write("config.json", string(text))
	b.Cleanup(func() { b.Do(b.crun("delete", "--force", b.id)) })
}

// create stops short of the container's program. That writes to the file "output".
func (b *box) create() {
	b.Helper()
	b.bundle()
	output, err := os.OpenFile(b.Write("output", ""), os.O_WRONLY, 0)
	b.Must(err)
	defer output.Close()
	cmd := b.crun("create", "--pid-file", "pid", b.id)
	cmd.Stdout, cmd.Stderr = output, output
	b.Start(cmd)
	if b.Wait(cmd) != 0 {
		b.Fatalf("crun said: %s", b.Plain("cat output"))
	}
	_, err = fmt.Sscan(b.Plain("cat pid"), &b.pid)
	b.Must(err)
	spaces, err := namespace.Open(b.pid)
	b.Must(err)
	defer spaces.Close()
	b.Must(spaces.OnNetwork(b.serve))
}

func (b *box) start() {
	b.Helper()
	b.create()
	b.OK(b.crun("start", b.id))
	b.Until("the program to start", func() bool {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", b.pid))
		return program == "/bin/busybox"
	})
}

// serve starts a name server that leads every name to a web site.
func (b *box) serve() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	own := &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(boxAddress))}
	if err := errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, own)); err != nil {
		return err
	}
	queries, err := net.ListenPacket("udp", boxNameserver+":53")
	if err != nil {
		return err
	}
	b.Cleanup(func() { queries.Close() })
	go dns.ActivateAndServe(nil, queries, dns.HandlerFunc(answerForBox)) //nolint:errcheck // it ends with the test
	return harness.Rig.World.Serve(boxSite)
}

func answerForBox(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	if q := query.Question[0]; q.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(boxSite)}}
	}
	_ = w.WriteMsg(reply) // the client asks again
}

// exec returns the command with which the runtime runs a script in the container.
func (b *box) exec(script string) *exec.Cmd {
	return b.crun("exec", "--cwd", "/work", b.id, "sh", "-ec", script)
}

// refuses shows that each script starts, and fails.
func (b *box) refuses(scripts ...string) {
	b.Helper()
	for _, script := range scripts {
		r := b.Do(b.exec("echo started; " + script))
		if r.Status == 0 || r.Out != "started\n" {
			b.Errorf("%q exited %d:\n%s%s", script, r.Status, r.Out, r.Err)
		}
	}
}
