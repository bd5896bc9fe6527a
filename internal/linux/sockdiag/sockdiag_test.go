package sockdiag

import (
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestUnixPeerAndEnd(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pair[1])
	a, errA := UnixOf(pair[0])
	b, errB := UnixOf(pair[1])
	if peer, alive := a.Lookup(); errA != nil || errB != nil || !alive || peer != b.inode {
		t.Errorf("got the peer %d, alive %v, want %d: %v, %v", peer, alive, b.inode, errA, errB)
	}
	unix.Close(pair[0])
	if _, alive := a.Lookup(); alive {
		t.Error("a closed socket is alive")
	}
}

func TestAListenerDoesNotStandInForAConnection(t *testing.T) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	at := netip.MustParseAddrPort(l.Addr().String())
	if cgroup, err := CgroupOf(at, netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil || cgroup == 0 {
		t.Errorf("the listener: got %d, %v", cgroup, err)
	}
	if cgroup, err := CgroupOf(at, netip.AddrPortFrom(at.Addr(), 1)); err == nil {
		t.Errorf("a connection that does not exist: got %d", cgroup)
	}
}
