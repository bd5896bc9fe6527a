//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// talkerScript takes steps from its input, and answers each with "ok" or the name of an error.
// Connections stay open, under their address.
const talkerScript = `
import errno, socket, sys, threading
held = {}
def echo(conn):
    try:
        while conn.send(conn.recv(1)): pass
    except OSError: pass
def serve(tcp):
    while True: threading.Thread(target=echo, args=[tcp.accept()[0]], daemon=True).start()
def answer(udp):
    while True: udp.sendto(*udp.recvfrom(1))
for line in sys.stdin:
    verb, address = line.split()
    host, port = address.rsplit(":", 1)
    try:
        family, kind, _, _, to = socket.getaddrinfo(host.strip("[]").encode(), port,
            type=socket.SOCK_DGRAM if verb == "udp" else socket.SOCK_STREAM)[0]
    except socket.gaierror:
        to = None
    try:
        if verb == "serve":
            udp = socket.socket(family, socket.SOCK_DGRAM)
            udp.bind(to)
            threading.Thread(target=answer, args=[udp], daemon=True).start()
            threading.Thread(target=serve, args=[socket.create_server(to, family=family)], daemon=True).start()
        else:
            if verb != "again":
                if not to:
                    print("unknown", flush=True)
                    continue
                conn = socket.socket(family, kind)
                conn.settimeout(40)
                conn.connect(to)
                held[address] = conn
            held[address].send(b"x")
            assert held[address].recv(1) == b"x"
        print("ok", flush=True)
    except OSError as e:
        print(errno.errorcode.get(e.errno, e), flush=True)
`

type talker struct{ *lineFeed }

func confinedTalker(c *harness.Case, policy string) talker {
	c.Helper()
	return talker{startLineFeed(c, c.Confined(policy, "exec "+harness.Python(talkerScript)))}
}

func plainTalker(c *harness.Case) talker {
	c.Helper()
	return talker{startLineFeed(c, c.Command("python3", "-c", talkerScript))}
}

func (k talker) want(result string, steps ...string) {
	k.c.Helper()
	for _, step := range steps {
		k.send(step)
		k.expectResult(step, result)
	}
}

func (k talker) send(step string) {
	k.c.Helper()
	_, err := fmt.Fprintln(k.input, step)
	k.c.Must(err)
}

func (k talker) expectResult(step, result string) {
	k.c.Helper()
	if got := k.next(); got != result {
		k.c.Errorf("%s: got %s, want %s", step, got, result)
	}
}

func endpoint(addr netip.Addr, port uint16) string { return netip.AddrPortFrom(addr, port).String() }

// echoingHost returns another host, which echoes on some ports.
func echoingHost(c *harness.Case, ports ...uint16) *rig.Host {
	c.Helper()
	h, err := harness.Rig.NewHost()
	c.Must(err)
	c.Cleanup(func() { c.Must(h.Close()) })
	c.Must(h.Do(func() error {
		for _, port := range ports {
			stop, err := serveEcho(fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			c.Cleanup(stop)
		}
		return nil
	}))
	return h
}

func nftProgram() string {
	if program, err := exec.LookPath("nft"); err == nil {
		return program
	}
	return "/usr/sbin/nft"
}

func nft(c *harness.Case, script string) string {
	c.Helper()
	out, err := exec.Command(nftProgram(), script).CombinedOutput()
	if err != nil {
		c.Fatalf("nft %s: %v: %s", script, err, out)
	}
	return string(out)
}

// treeOf returns a daemon's cgroup, and its table as nft names it.
func treeOf(c *harness.Case, d *rig.Daemon) (cgroup.Group, string) {
	c.Helper()
	tree, err := cgroup.Find(d.State)
	c.Must(err)
	return tree.Group, "inet " + filepath.Base(string(tree.Group))
}

// detachPrograms switches a daemon's first layer off.
func detachPrograms(c *harness.Case, tree cgroup.Group) {
	c.Helper()
	dir, err := os.Open(string(tree))
	c.Must(err)
	defer dir.Close()
	for _, hook := range []ebpf.AttachType{
		ebpf.AttachCGroupInetSockCreate, ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect,
		ebpf.AttachCGroupUDP4Sendmsg, ebpf.AttachCGroupUDP6Sendmsg, ebpf.AttachCGroupInetEgress,
		ebpf.AttachCGroupInetIngress,
	} {
		attached, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: hook})
		c.Must(err)
		for _, p := range attached.Programs {
			program, err := ebpf.NewProgramFromID(p.ID)
			c.Must(err)
			c.Must(link.RawDetachProgram(link.RawDetachProgramOptions{
				Target: int(dir.Fd()), Program: program, Attach: hook,
			}))
			program.Close()
		}
	}
}

// layerScene is a sandbox on a daemon of its own, with steps that either layer must allow or refuse.
type layerScene struct {
	*harness.Case
	daemon            *rig.Daemon
	host              *rig.Host
	inside, outside   talker
	allowed, tcp, udp []string
}

func newLayerScene(t *testing.T) *layerScene {
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	h := echoingHost(c, 7000, 7001, 7100, 7105, 7111)
	name := strings.ToLower(t.Name()) + ".test"
	c.SetRecords(name, name+". 60 A "+h.IPv4.String(), name+". 60 AAAA "+h.IPv6.String())
	s := &layerScene{Case: c, daemon: d, host: h, outside: plainTalker(c),
		inside: confinedTalker(c, fmt.Sprintf(`network:
  allow: ["%s:7000", "udp://%[1]s:7000", "198.51.100.0/24:7100-7110", "udp://198.51.100.0/24:7100-7110",
    "[2001:db8:ffff::/48]:7100-7110", "udp://[2001:db8:ffff::/48]:7100-7110"]
  deny: ["%s", "%s", "udp://%[2]s", "udp://%[3]s"]`, name, endpoint(h.IPv4, 7105), endpoint(h.IPv6, 7105)))}
	for _, addr := range []netip.Addr{h.IPv4, h.IPv6} {
		s.allowed = append(s.allowed, "tcp "+endpoint(addr, 7000), "udp "+endpoint(addr, 7000),
			"tcp "+endpoint(addr, 7100), "udp "+endpoint(addr, 7100))
		for _, port := range []uint16{7001, 7105, 7111} {
			s.tcp, s.udp = append(s.tcp, "tcp "+endpoint(addr, port)), append(s.udp, "udp "+endpoint(addr, port))
		}
	}
	s.inside.want("ok", "tcp "+name+":7000")
	s.holds("EPERM")
	return s
}

// holds tells the layers apart by how a connection is refused.
func (s *layerScene) holds(refusal string) {
	s.Helper()
	s.inside.want("ok", s.allowed...)
	s.inside.want(refusal, s.tcp...)
	s.inside.want("EPERM", s.udp...)
	s.outside.want("ok", s.tcp...)
	s.outside.want("ok", s.udp...)
}

func TestFirewallHoldsAlone(t *testing.T) {
	t.Parallel()
	s := newLayerScene(t)
	e := s.Denied(audit.Net, ":7111")
	if e.Op != "connect" && e.Op != "send" || len(s.Events(audit.Net, audit.Deny, ":7111")) != 4 {
		t.Errorf("each refusal should be one event:\n%s", s.OK(s.Ctl("events", "--denied")))
	}
	tree, table := treeOf(s.Case, s.daemon)
	detachPrograms(s.Case, tree)
	s.holds("ECONNREFUSED")
	events := s.Events(audit.Net, audit.Deny, ":7105")
	if events[len(events)-1].Layer != "nftables" || !strings.Contains(events[len(events)-1].Rule, "network.deny") {
		t.Errorf("got %+v", events)
	}

	// Another sandbox gains nothing by the first one's rules and lookups.
	other := confinedTalker(s.Case, "")
	other.want("ECONNREFUSED", s.allowed[0], s.allowed[2])

	stray := tree.Child("stray")
	s.Must(stray.Create())
	unknown := plainTalker(s.Case)
	s.Must(os.WriteFile(stray.File("cgroup.procs"), fmt.Append(nil, unknown.Process.Pid), 0))
	unknown.want("ECONNREFUSED", s.allowed[0], "tcp "+rig.Site+":80")
	unknown.want("EPERM", s.allowed[1])

	s.daemon.Stop(syscall.SIGKILL)
	s.holds("ECONNREFUSED")
	s.Must(s.daemon.Start())
	detachPrograms(s.Case, tree)
	s.holds("ECONNREFUSED")

	s.Must(s.daemon.Teardown())
	if tables := nft(s.Case, "list tables"); strings.Contains(tables, table) {
		t.Errorf("after the teardown:\n%s", tables)
	}
}

func TestFirewallIsNotNeeded(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	s := newLayerScene(t)
	_, table := treeOf(s.Case, s.daemon)
	s.daemon.Stop(syscall.SIGTERM)
	nft(s.Case, "delete table "+table)
	s.holds("EPERM")
}

// This is not parallel, since it flushes the ruleset of the whole rig.
func TestFirewallComesBack(t *testing.T) {
	harness.HostOnly(t)
	s := newLayerScene(t)
	tree, table := treeOf(s.Case, s.daemon)
	detachPrograms(s.Case, tree)
	const foreign = "table inet foreign { chain out { type filter hook output priority 0; tcp dport 7999 reject; }; }"
	for i, damage := range []string{
		"flush ruleset; " + foreign, "flush table " + table, "flush set " + table + " sandboxes",
	} {
		nft(s.Case, damage)
		s.Until("the table's return", func() bool {
			return strings.Count(s.OK(s.Ctl("events", "--kind", "daemon", "--json")), "was made again") == i+1
		})
		s.holds("ECONNREFUSED")
	}
	before := nft(s.Case, "list table inet foreign")
	wantText(s.Case, before, "tcp dport 7999 reject")
	wantText(s.Case, nft(s.Case, "list table "+table), "set allowed_ip_24_", s.host.IPv6.String())

	s.OK(s.Ctl("kill", s.Sandbox))
	s.Until("the removal of the sandbox's entries", func() bool {
		return !strings.Contains(nft(s.Case, "list table "+table), "elements")
	})
	s.Must(s.daemon.Teardown())
	if after := nft(s.Case, "list table inet foreign"); after != before {
		t.Errorf("the foreign table was\n%s\nand is\n%s", before, after)
	}
	nft(s.Case, "delete table inet foreign")
}

func TestFirewallLetsServersAnswer(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	h := echoingHost(c)
	inside := confinedTalker(c, fmt.Sprintf(`network: {listen: ["%s", "%s"]}`, h.IPv4, h.IPv6))
	var peer talker
	c.Must(h.Do(func() error {
		peer = plainTalker(c)
		return nil
	}))
	for _, addr := range []netip.Addr{h.Rig.IPv4, h.Rig.IPv6} {
		inside.want("ok", "serve "+endpoint(addr, 7200))
		peer.want("ok", "tcp "+endpoint(addr, 7200), "udp "+endpoint(addr, 7200))
	}
}

// A tunnel's outer packets belong to the sandbox's socket, but go to an address that no rule names.
func TestFirewallLetsTunnelsWork(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	h := echoingHost(c, 7000, 7001)
	tunnel := func(to netip.Addr, own string) error {
		device := &netlink.Vxlan{LinkAttrs: netlink.NewLinkAttrs(), VxlanId: 7, Group: to.AsSlice(), Port: 4789}
		device.Name = "tunnel"
		address, err := netlink.ParseAddr(own)
		c.Must(err)
		c.Must(netlink.LinkAdd(device))
		c.Must(netlink.AddrAdd(device, address))
		return netlink.LinkSetUp(device)
	}
	c.Must(tunnel(h.IPv4, "203.0.113.249/30"))
	c.Cleanup(func() { c.Must(netlink.LinkDel(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: "tunnel"}})) })
	c.Must(h.Do(func() error { return tunnel(h.Rig.IPv4, "203.0.113.250/30") }))
	plainTalker(c).want("ok", "udp 203.0.113.250:7001")
	inside := confinedTalker(c, `network: {allow: ["203.0.113.250:7000", "udp://203.0.113.250:7000"]}`)
	inside.want("ok", "tcp 203.0.113.250:7000", "udp 203.0.113.250:7000")
	inside.want("EPERM", "udp 203.0.113.250:7001")
}

func TestFirewallTakesTheLargestPolicy(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	h := echoingHost(c, 7000, 7001)
	rules := []string{endpoint(h.IPv6, 7000)}
	for i := range 9999 {
		rules = append(rules, fmt.Sprintf("[2001:db8:1:%x::/%d]", i, 64+i%8))
	}
	inside := confinedTalker(c, `network: {allow: ["`+strings.Join(rules, `", "`)+`"]}`)
	inside.want("EPERM", "tcp "+endpoint(h.IPv6, 7001))
	tree, _ := treeOf(c, d)
	detachPrograms(c, tree)
	inside.want("ok", "tcp "+endpoint(h.IPv6, 7000))
	inside.want("ECONNREFUSED", "tcp "+endpoint(h.IPv6, 7001))
}

func TestFirewallCountsEveryRefusal(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	h := echoingHost(c, 7000)
	plainTalker(c).want("ok", "udp "+endpoint(h.IPv4, 7000))
	const sent = 50_000
	shell := c.Shell("")
	// A daemon that is held up lets the queue overflow.
	c.Must(syscall.Kill(d.PID(), syscall.SIGSTOP))
	refused := shell.Succeeds(harness.Python(fmt.Sprintf(`import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(%d):
    try: udp.sendto(b"x", (%q, 7000))
    except PermissionError: continue
    exit(1)`, sent, h.IPv4)))
	c.Must(syscall.Kill(d.PID(), syscall.SIGCONT))
	var counted uint64
	for _, e := range harness.Rows[audit.Event](c, "events") {
		if e.Kind == audit.Net || e.Op == "lost" {
			counted += e.Count
		}
	}
	if !refused || counted != sent {
		t.Errorf("all refused: %t; %d of %d are recorded or counted as lost", refused, counted, sent)
	}
}

func TestFirewallThatCannotBeMade(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.NewAs(t, 0)
	c.Must(os.Mkdir(d.State, 0o755))
	_, table := treeOf(c, d)
	// Nobody else can change a table with an owner, which lasts as long as this nft.
	owner := startLineFeed(root, root.Command(nftProgram(), "-i"))
	_, err := fmt.Fprintf(owner.input, "add table %s { flags owner; }\n", table)
	c.Must(err)
	c.Until("the table that is in the way", func() bool { return strings.Contains(nft(c, "list tables"), table) })
	c.Must(d.Start())
	h := echoingHost(c, 7000, 7001)
	inside := confinedTalker(c, fmt.Sprintf("network: {allow: [%q]}", endpoint(h.IPv4, 7000)))
	inside.want("ok", "tcp "+endpoint(h.IPv4, 7000))
	inside.want("EPERM", "tcp "+endpoint(h.IPv4, 7001), "udp "+endpoint(h.IPv4, 7000))
	wantText(c, c.OK(c.Ctl("events", "--kind", "daemon", "--json")), "without an nftables table")
	wantText(c, c.OK(c.Ctl("doctor")), "without a second layer", "an open connection can be cut")
}
