package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Addresses are those of one end of a link.
type Addresses struct{ IPv4, IPv6 netip.Addr }

// Host is another machine: a network namespace that a veth pair joins to the rig's, and to nothing else.
type Host struct {
	Addresses
	// Rig is how the host reaches the rig.
	Rig Addresses

	namespace *os.File
	link      netlink.Link
}

// Each link has four addresses of 198.51.100.0/24, and a /64 of 2001:db8:ffff::/48.
const (
	maxHosts   = 64
	ipv4Prefix = 30
	ipv6Prefix = 64
)

var hosts atomic.Uint32

func linkAddresses(link, end uint32) Addresses {
	return Addresses{
		netip.MustParseAddr(fmt.Sprint("198.51.100.", 4*link+end)),
		netip.MustParseAddr(fmt.Sprintf("2001:db8:ffff:%x::%x", link, end)),
	}
}

// NewHost returns a host on which nothing listens yet. Each call makes another.
func (r *Rig) NewHost() (*Host, error) {
	n := (hosts.Add(1) - 1) % maxHosts
	h := &Host{Rig: linkAddresses(n, 1), Addresses: linkAddresses(n, 2)}
	err := elsewhere(func() (err error) {
		err = unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			h.namespace, err = os.Open(threadNamespace)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU = fmt.Sprint("host", n), 1500
	pair := netlink.NewVeth(attributes)
	pair.PeerName, pair.PeerNamespace = "eth0", netlink.NsFd(h.namespace.Fd())
	if err := netlink.LinkAdd(pair); err != nil {
		return nil, errors.Join(fmt.Errorf("make a veth pair: %w", err), h.namespace.Close())
	}
	h.link = pair
	bringUpPeer := func() error { return bringUp(pair.PeerName, h.Addresses) }
	if err := errors.Join(bringUp(pair.Name, h.Rig), h.Do(bringUpPeer)); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func bringUp(name string, a Addresses) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	add := func(ip netip.Addr, prefix int) error {
		return netlink.AddrAdd(link, &netlink.Addr{
			IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(prefix, ip.BitLen())}, Flags: unix.IFA_F_NODAD,
		})
	}
	return errors.Join(netlink.LinkSetUp(link), add(a.IPv4, ipv4Prefix), add(a.IPv6, ipv6Prefix))
}

const threadNamespace = "/proc/thread-self/ns/net"

// elsewhere runs a function that may change its thread's network namespace, and changes it back.
func elsewhere(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // any goroutine could get this thread next
		}
	}()
	return f()
}

// Do runs a function on the host. The sockets that it makes and the processes that it starts stay
// there; those of other goroutines do not, so it must dial addresses and not names.
func (h *Host) Do(f func() error) error {
	return elsewhere(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// Close removes the link. The namespace ends with its last socket.
func (h *Host) Close() error { return errors.Join(netlink.LinkDel(h.link), h.namespace.Close()) }
