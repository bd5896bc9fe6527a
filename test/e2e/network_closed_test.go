//go:build e2e

package e2e

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const closedPortScript = `
import errno, select, socket
def outcome(call, *args):
    try:
        return call(*args)
    except OSError as e:
        return errno.errorcode[e.errno]
for host in "127.0.0.1", "127.0.1.1", "0.0.0.0", "::1", "::ffff:127.0.0.1":
    family, to = socket.AF_INET6 if ":" in host else socket.AF_INET, (host, 7331)
    s = socket.socket(family, socket.SOCK_DGRAM)
    print(host, outcome(s.sendto, b"x", to), outcome(s.sendto, bytes(65507), to))
    s.connect(to)
    for call, argument in (s.recv, 1), (s.send, b"x"):
        print(outcome(s.send, b"x"), bool(select.select([s], [], [], 30)[0]), outcome(call, argument))
    s.setsockopt(*((0, 11) if "." in host else (41, 25)), 1) # IP_RECVERR or IPV6_RECVERR
    print(outcome(s.send, b"x"), outcome(s.recv, 1))
    print(outcome(socket.socket(family).connect, to))
`

func TestClosedLoopbackPortsAreAsUnconfined(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	want := c.Plain(harness.Python(closedPortScript))
	wantText(c, want, "::1 1 65507\n1 True ECONNREFUSED\n")
	if got := c.Allowed("", harness.Python(closedPortScript), "--fail-on-denial"); got != want {
		t.Errorf("confined:\n%s\nunconfined:\n%s", got, want)
	}
	if e := c.Denied(audit.Net, "[::1]:7331"); !e.Quiet {
		t.Errorf("the event is %+v", e)
	}
}

func TestDatagramsToOtherLoopbackAddressesNeedARule(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	send := harness.Python(`import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.9.1", 7333))`)
	c.Refused("", send)
	if e := c.Denied(audit.Net, "127.0.9.1:7333"); e.Quiet {
		t.Errorf("the event is %+v", e)
	}
	c.Allowed("network: {allow: ['udp://127.0.9.1:7333']}", send, "--fail-on-denial")
}

func TestClosedLoopbackPortsWithoutTheFirewall(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	expect := dnsPython(c, "")
	expect(`(s := socket.socket(type=socket.SOCK_DGRAM)).connect(("127.0.0.1", 7332))`, "None")
	d.Stop(syscall.SIGKILL)
	_, table := treeOf(c, d)
	nft(c, "delete table "+table)
	// Had the first datagram been let through, its ICMP error would fail the second.
	expect(`s.send(b"x"), s.send(b"x"), dial("127.0.0.1", 7332)`, "(1, 1, 'ECONNREFUSED')")
}

// A server outside keeps opening and closing its port, while a sandbox sends to it.
func TestDatagramsMissAServerThatBindsMeanwhile(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	var received atomic.Int64
	var stop atomic.Bool
	stopped := make(chan error)
	go func() {
		var err error
		for err == nil && !stop.Load() {
			err = listenBriefly(7341, &received)
		}
		stopped <- err
	}()
	defer func() {
		stop.Store(true)
		c.Must(<-stopped)
	}()
	// It goes on until it has often found the port open, and often closed.
	c.Allowed("", harness.Python(`
import socket
s, sent, refused = socket.socket(type=socket.SOCK_DGRAM), 0, 0
for _ in range(2000000):
    try:
        sent += s.sendto(b"x", ("127.0.0.1", 7341))
    except PermissionError:
        refused += 1
    if min(sent, refused) >= 5000:
        break
assert sent and refused, (sent, refused)
`))
	if n := received.Load(); n != 0 {
		t.Errorf("%d datagrams reached the server", n)
	}
	c.Until("unconfined datagrams to arrive", func() bool {
		c.Plain(harness.Python(`
import socket
for _ in range(1000):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 7341))
`))
		return received.Load() > 0
	})
}

func listenBriefly(port int, received *atomic.Int64) error {
	const moment = 50 * time.Microsecond
	time.Sleep(moment)
	server, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if errors.Is(err, syscall.EADDRINUSE) { // a child that is being started still has the last socket
		return nil
	}
	if err != nil {
		return err
	}
	defer server.Close()
	if err := server.SetReadDeadline(time.Now().Add(moment)); err != nil {
		return err
	}
	_, err = server.Read(make([]byte, 1))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	received.Add(1)
	return err
}
