//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/miekg/dns"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// The indexes, in the resolver's maps, of its IPv4 sockets.
const (
	resolverTCP = uint32(iota)
	resolverUDP
)

func pinnedMap(c *harness.Case, d *rig.Daemon, name string) *ebpf.Map {
	c.Helper()
	m, err := ebpf.LoadPinnedMap(d.State+"/bpf/"+name, nil)
	c.Must(err)
	c.Cleanup(func() { m.Close() })
	return m
}

// awaitQueries waits until so many queries for a name are with the kernel.
func awaitQueries(c *harness.Case, d *rig.Daemon, name string, want int) {
	c.Helper()
	kept := pinnedMap(c, d, "kept_queries")
	c.Until("the queries for "+name, func() bool {
		const bytesAt = 12
		var key, value []byte
		count := 0
		for entries := kept.Iterate(); entries.Next(&key, &value); {
			var query dns.Msg
			if query.Unpack(value[bytesAt:]) == nil && len(query.Question) == 1 && query.Question[0].Name == name+"." {
				count++
			}
		}
		return count >= want
	})
}

// Each client asks only once, so a query that was merely dropped would fail it.
func TestLookupsWaitForARestart(t *testing.T) {
	harness.HostOnly(t)
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	replaceEtc(c, "resolv.conf", "nameserver "+rig.Nameserver+"\noptions timeout:30 attempts:1\n")
	c.Must(d.Start())
	echoHosts(c, rig.Site+":7351")
	node := func(call string) string {
		return `node -e 'require("dns").promises.` + call + `.then(() => console.log("ok"), e => console.log(e.code))'`
	}
	clients := []struct{ name, command string }{
		{"glibc.test", "getent ahosts glibc.test >/dev/null && echo ok"},
		{"go.test", probePath(c) + " 'tcp go.test:7351'"},
		{"node.test", node(`lookup("node.test")`)},
		{"ares.test", node(`resolve4("ares.test")`)},
		{"secret.test", "getent ahosts secret.test || echo ok"},
	}
	const policy = `network: {private: true, allow: ["*.test:7351"], deny: [secret.test]}`
	var feeds []*lineFeed
	for _, client := range clients {
		script := "echo ready; while read -r _; do " + client.command + "; done"
		feed := startLineFeed(c, c.Confined(policy, script, "--allow-read", harness.Rig.Bin))
		feed.expect("ready")
		feeds = append(feeds, feed)
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		d.Stop(signal)
		for i, client := range clients {
			fmt.Fprintln(feeds[i].input)
			awaitQueries(c, d, client.name, 1)
		}
		c.Must(d.Start())
		for _, feed := range feeds {
			feed.expect("ok")
		}
	}
	c.Denied(audit.DNS, "secret.test")
	if harness.Rig.World.Lookups("secret.test") != 0 {
		t.Error("a denied name left the host")
	}
}

func TestQueriesOutliveTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	f := dnsScript(c, "network: {allow: [outlive.test]}", `
s = connect()
s.settimeout(None)
print("ready")
input()
send(s, 1, "outlive.test")
print("sent")
input()
send(s, 2, "outlive.test")
six = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
six.connect(("::1", 53))
send(six, 3, "outlive.test")
stream = socket.socket()
stream.setblocking(False)
stream.connect_ex(("`+rig.Nameserver+`", 53))
print("sent")
print(answers(s), answers(s), answers(six))
stream.setblocking(True)
stream.send(b"\0\x1e")
send(stream, 4, "outlive.test")
print(stream.recv(512)[9])
`)
	f.expect("ready")
	// The first query dies unread with the daemon's socket. The others find no daemon.
	c.Must(syscall.Kill(d.PID(), syscall.SIGSTOP))
	fmt.Fprintln(f.input)
	f.expect("sent")
	d.Stop(syscall.SIGKILL)
	fmt.Fprintln(f.input)
	f.expect("sent")
	c.Must(d.Start())
	f.expect("1 1 1", "1")
}

func TestNobodyAnswersForTheResolver(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	f := dnsScript(c, `network: {allow: [instead.test, "localhost:*", "udp://localhost:*"]}`, `
import select
print("ready")
input()
s = connect()
send(s, 1, "instead.test")
stream = socket.socket()
stream.setblocking(False)
stream.connect_ex(("`+rig.Nameserver+`", 53))
print(s.getsockname()[1])
input()
print(select.select([s], [stream], [], 0.2))
input()
try:
    connect()
except PermissionError:
    print("no more waiting")
input()
s = connect()
print(send(s, 2, "instead.test") or answers(s))
`)
	f.expect("ready")
	d.Stop(syscall.SIGKILL)
	var udpPort, tcpPort uint16
	ports := pinnedMap(c, d, "resolver_ports")
	c.Must(errors.Join(ports.Lookup(resolverUDP, &udpPort), ports.Lookup(resolverTCP, &tcpPort)))
	udp, err := net.ListenPacket("udp", fmt.Sprint("127.0.0.1:", udpPort))
	c.Must(err)
	defer udp.Close()
	tcp, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", tcpPort))
	c.Must(err)
	defer tcp.Close()

	fmt.Fprintln(f.input)
	client, err := net.ResolveUDPAddr("udp", "127.0.0.1:"+f.next())
	c.Must(err)
	_, err = udp.WriteTo([]byte("an answer"), client)
	c.Must(err)
	fmt.Fprintln(f.input)
	f.expect("([], [], [])")
	c.Must(udp.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
	if _, _, err := udp.ReadFrom(make([]byte, 512)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the query reached another program: %v", err)
	}

	c.Must(pinnedMap(c, d, "outages").Put(resolverUDP, uint64(1))) // in place of a wait of half a minute
	fmt.Fprintln(f.input)
	f.expect("no more waiting")

	c.Must(d.Start()) // on other ports
	fmt.Fprintln(f.input)
	f.expect("1")
}
