//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// probeNetwork is the probe's steps that use the network. Every server here echoes.
func probeNetwork(verb string, args []string) (string, error) {
	switch verb {
	case "tcp", "udp":
		conn, err := net.Dial(verb, args[0])
		if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
			return "unknown", nil
		}
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return "", echoOnce(conn)
	case "sendto", "mapped", "fastopen": // from an IPv6 socket, which package net would not use
		to := netip.MustParseAddrPort(args[0])
		address := &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
		kind, flags := unix.SOCK_STREAM, unix.MSG_FASTOPEN
		if verb == "sendto" {
			kind, flags = unix.SOCK_DGRAM, 0
		}
		fd, err := unix.Socket(unix.AF_INET6, kind, 0)
		if err != nil {
			return "", err
		}
		defer unix.Close(fd)
		if verb == "mapped" {
			return "", unix.Connect(fd, address)
		}
		return "", unix.Sendto(fd, []byte("x"), flags, address)
	case "multipath": // as programs use MPTCP: if they can
		var dialer net.Dialer
		dialer.SetMultipathTCP(true)
		conn, err := dialer.Dial("tcp", args[0])
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return "", echoOnce(conn)
	case "ping":
		return "", probePing(netip.MustParseAddr(args[0]))
	case "get":
		return probeGet(args[0])
	case "serve":
		_, err := serveEcho(args[0])
		return "", err
	case "unix":
		conn, err := net.Dial("unix", args[0])
		if err != nil {
			return "", err
		}
		fmt.Fprint(conn, "GET /v1/sandboxes HTTP/1.0\r\n\r\n")
		reply, err := io.ReadAll(conn)
		status, _, _ := strings.Cut(strings.TrimPrefix(string(reply), "HTTP/1.0 "), " ")
		return "status " + status, err
	}
	return "", fmt.Errorf("no step %q", verb)
}

func echoOnce(conn net.Conn) error {
	if _, err := conn.Write([]byte("x")); err != nil {
		return err
	}
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute)) // every socket supports it
	_, err := conn.Read(make([]byte, 1))
	return err
}

// serveEcho serves TCP and UDP on an address.
func serveEcho(address string) (stop func(), err error) {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				conn.Close()
			}()
		}
	}()
	go func() {
		buf := make([]byte, 64)
		for n, from, err := udp.ReadFrom(buf); err == nil; n, from, err = udp.ReadFrom(buf) {
			_, _ = udp.WriteTo(buf[:n], from)
		}
	}()
	return func() {
		tcp.Close()
		udp.Close()
	}, nil
}

// addTestHost gives the rig's loopback interface an address that does not count as loopback.
func addTestHost(c *harness.Case, address string) {
	c.Helper()
	loopback, err := netlink.LinkByName("lo")
	c.Must(err)
	addr := &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(address)), Flags: unix.IFA_F_NODAD}
	c.Must(netlink.AddrAdd(loopback, addr))
	c.Cleanup(func() { c.Must(netlink.AddrDel(loopback, addr)) })
}

// newHost returns another machine, behind a veth pair.
func newHost(c *harness.Case) *rig.Host {
	c.Helper()
	h, err := harness.Rig.NewHost()
	c.Must(err)
	c.Cleanup(func() { c.Must(h.Close()) })
	return h
}

// echoOn starts a server on every address of a host.
func echoOn(c *harness.Case, h *rig.Host, port uint16) {
	c.Helper()
	c.Must(h.Do(func() error {
		echoHosts(c, netip.AddrPortFrom(h.IPv4, port).String(), netip.AddrPortFrom(h.IPv6, port).String())
		return nil
	}))
}

// echoHosts starts servers outside the sandbox. Their ports are below those that the kernel hands out.
func echoHosts(c *harness.Case, addresses ...string) {
	c.Helper()
	for _, address := range addresses {
		stop, err := serveEcho(address)
		c.Must(err)
		c.Cleanup(stop)
	}
}

// replaceEtc changes one of the rig's files in /etc until the end of a test, which must not be parallel.
func replaceEtc(c *harness.Case, name, text string) {
	c.Helper()
	path := harness.Rig.Root + "/" + name
	before, err := os.ReadFile(path)
	c.Must(errors.Join(err, os.WriteFile(path, []byte(text), 0o644)))
	c.Cleanup(func() { c.Must(os.WriteFile(path, before, 0o644)) })
}

func TestNetworkWithRealClients(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	const fetch = "curl -sS http://ok.test/ https://ok.test/"
	if out := c.Allowed("", fetch, "--allow-host", "OK.test.", "--fail-on-denial"); out != "hellohello" {
		t.Errorf("curl printed %q", out)
	}
	if len(c.Events(audit.Net, audit.Allow, "ok.test:443")) == 0 {
		t.Error("the connection was not recorded")
	}
	c.Refused("", fetch)
	c.Denied(audit.DNS, "ok.test")
}

func TestNetworkByName(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "127.0.0.2:7001", "127.0.0.2:7002", "127.0.0.2:7003", "127.0.0.2:7004", "127.0.0.3:7001",
		"[::1]:7001", "[::1]:7002")
	c.SetRecords("six.test", "six.test. 1 AAAA ::1")
	compareProbes(c,
		`network: {allow: ["api.test:7001", "six.test:7001", "range.test:7002-7003", "udp://dgram.test:7004"]}`,
		[]probed{
			{"tcp 127.0.0.2:7001", "EPERM"}, // not looked up yet
			{"tcp api.test:7001", "ok"},
			{"tcp 127.0.0.2:7001", "ok"},
			{"mapped 127.0.0.2:7001", "ok"},
			{"tcp api.test:7002", "EPERM"},
			{"udp api.test:7001", "EPERM"},
			{"tcp 127.0.0.3:7001", "EPERM"},
			{"tcp sub.api.test:7001", "unknown"},
			{"tcp evilapi.test:7001", "unknown"},
			{"tcp api.test.evil.test:7001", "unknown"},
			{"tcp six.test:7001", "ok"},
			{"tcp six.test:7002", "EPERM"},
			{"tcp range.test:7002", "ok"},
			{"tcp range.test:7003", "ok"},
			{"tcp range.test:7004", "EPERM"},
			{"udp dgram.test:7004", "ok"},
			{"tcp dgram.test:7004", "EPERM"},
		})
	if e := c.Denied(audit.Net, "api.test:7002"); e.Process.Exe != probePath(c) {
		t.Errorf("the denial names the process %+v", e.Process)
	}
	c.Denied(audit.Net, "127.0.0.3:7001")
}

func TestNetworkByWildcard(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "127.0.0.2:7011")
	const rules = `allow: ["*.wild.test:7011"], deny: [up.wild.test]`
	compareProbes(c, "network: {private: true, "+rules+"}", []probed{
		{"tcp a.wild.test:7011", "ok"},
		{"tcp a.b.wild.test:7011", "ok"},
		{"tcp wild.test:7011", "unknown"},
		{"tcp notwild.test:7011", "unknown"},
		{"tcp up.wild.test:7011", "unknown"},
	})
	compareProbes(c, "network: {"+rules+"}",
		[]probed{{"tcp a.wild.test:7011", "unknown"}, {"tcp 127.0.0.2:7011", "EPERM"}})
	c.Denied(audit.DNS, "a.wild.test")
}

func TestNetworkByAddress(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	for _, host := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.9", "2001:db8::1", "2001:db8:1::1"} {
		addTestHost(c, host)
		echoHosts(c, net.JoinHostPort(host, "7021"), net.JoinHostPort(host, "7022"))
	}
	echoHosts(c, "127.0.0.1:7021", "127.0.0.1:7022", "[::1]:7021")
	compareProbes(c, `network:
  allow: ["192.0.2.0/29:7021", "udp://192.0.2.0/29:7022", "[2001:db8::/64]:7021", "udp://[2001:db8::1]:7022",
    "localhost:7021"]
  deny: [192.0.2.2]`, []probed{
		{"tcp 192.0.2.1:7021", "ok"},
		{"tcp 192.0.2.1:7022", "EPERM"},
		{"tcp 192.0.2.2:7021", "EPERM"},
		{"tcp 192.0.2.9:7021", "EPERM"},
		{"udp 192.0.2.1:7022", "ok"},
		{"udp 192.0.2.1:7021", "EPERM"},
		{"udp 192.0.2.2:7022", "EPERM"},
		{"mapped 192.0.2.1:7021", "ok"},
		{"mapped 192.0.2.9:7021", "EPERM"},
		{"fastopen 192.0.2.1:7021", "ok"},
		{"fastopen 192.0.2.9:7021", "EPERM"},
		{"sendto 192.0.2.1:7022", "ok"},
		{"sendto 192.0.2.9:7022", "EPERM"},
		{"tcp [2001:db8::1]:7021", "ok"},
		{"tcp [2001:db8:1::1]:7021", "EPERM"},
		{"udp [2001:db8::1]:7022", "ok"},
		{"sendto [2001:db8:1::1]:7022", "EPERM"},
		{"tcp 127.0.0.1:7021", "ok"},
		{"tcp [::1]:7021", "ok"},
		{"tcp 127.0.0.1:7022", "EPERM"},
		{"tcp 0.0.0.0:7022", "EPERM"},
	})
	c.Denied(audit.Net, "192.0.2.9:7022")
	c.Denied(audit.Net, "[2001:db8:1::1]:7021")
}

func TestNetworkHonoursHostsFile(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	echoHosts(c, rig.OtherSite+":7031", "127.0.0.4:7031")
	replaceEtc(c, "hosts", "127.0.0.1 localhost\n"+rig.OtherSite+" Listed.test # comment\n127.0.0.4 unlisted.test\n")
	compareProbes(c, `network: {allow: ["listed.test:7031"]}`,
		[]probed{{"tcp listed.test:7031", "ok"}, {"tcp unlisted.test:7031", "EPERM"}})
}
