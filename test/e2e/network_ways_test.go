//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// probePing sends an echo request as ping does without privileges, and waits for the reply.
func probePing(to netip.Addr) error {
	family := unix.AF_INET6
	protocol := unix.IPPROTO_ICMPV6
	request := byte(128)
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.As16()}
	if to.Is4() {
		family = unix.AF_INET
		protocol = unix.IPPROTO_ICMP
		request = 8
		address = &unix.SockaddrInet4{Addr: to.As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	packet := [8]byte{request}
	if err := unix.Sendto(fd, packet[:], 0, address); err != nil {
		return err
	}
	_, err = unix.Read(fd, packet[:])
	return err
}

// Every way to reach another machine gets the verdict of a plain connection, or is unavailable.
func TestNetworkEveryWayOut(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const port = 7061
	listed, unlisted := newHost(c), newHost(c)
	echoOn(c, listed, port)
	echoOn(c, unlisted, port)
	c.SetAddresses("ways.test", listed.IPv4, listed.IPv6)
	// This setting belongs to the rig's network namespace.
	c.Must(os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Appendln(nil, rig.UID, rig.UID), 0))
	table := []probed{
		{"tcp ways.test:7061", "ok"},
		{"ping " + unlisted.IPv4.String(), "EPERM"},
		{"ping " + unlisted.IPv6.String(), "EPERM"},
	}
	for _, verb := range []string{"tcp", "udp", "sendto", "mapped", "fastopen", "multipath"} {
		for address, want := range map[netip.Addr]string{
			listed.IPv4: "ok", listed.IPv6: "ok", unlisted.IPv4: "EPERM", unlisted.IPv6: "EPERM",
		} {
			table = append(table, probed{verb + " " + netip.AddrPortFrom(address, port).String(), want})
		}
	}
	compareProbes(c, `network: {allow: ["ways.test:7061", "udp://ways.test:7061"]}`, table)
	c.Denied(audit.Net, netip.AddrPortFrom(unlisted.IPv4, port).String())
	c.Denied(audit.Net, netip.AddrPortFrom(unlisted.IPv6, port).String())

	// TestSyscallUsesAreRefused shows that io_uring is unavailable. No policy can bring it back.
	if r := c.Do(c.Confined("syscalls: {allow: [io_uring_setup]}", "true")); r.Status != 125 {
		t.Errorf("a policy that allows io_uring exited %d: %s", r.Status, r.Err)
	}
}
