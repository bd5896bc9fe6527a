package netfilter

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

// list says where an entry came from. The lists are searched in this order.
type list uint8

const (
	peers   list = iota // network.listen, whose peers may be answered
	denied              // network.deny, by address
	allowed             // network.allow, by address
	opened              // what allowed names resolved to
)

var listNames = [...]string{peers: "peers", denied: "denied", allowed: "allowed", opened: "opened"}

// shape is what the entries of one set have in common.
//
// Ranges are cut into aligned blocks, and blocks of one size share a hash set, which a rule searches
// with the packet's address and port masked. A set of ranges would need fewer rules, but the kernel
// copies all of one at each change, so every sandbox's policy would slow down each DNS lookup.
type shape struct {
	list               list
	ipv6               bool
	addrBits, portBits uint8
}

// String is the name of the set.
func (s shape) String() string {
	family := "ip"
	if s.ipv6 {
		family = "ip6"
	}
	return fmt.Sprintf("%s_%s_%d_%d", listNames[s.list], family, s.addrBits, s.portBits)
}

// entry is a block of addresses and a block of ports.
type entry struct {
	shape
	addr netip.Addr
	udp  bool
	port uint16
}

// key is the entry as a set holds it, each field padded to four bytes.
func (e entry) key(cgroup uint64) []byte {
	key := append(cgroupKey(cgroup), e.addr.AsSlice()...)
	return append(key, protocolOf(e.udp), 0, 0, 0, byte(e.port>>8), byte(e.port), 0, 0)
}

func protocolOf(udp bool) byte {
	if udp {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

func cgroupKey(id uint64) []byte { return binary.NativeEndian.AppendUint64(nil, id) }

type entries map[entry]struct{}

func (es entries) add(l list, p netip.Prefix, ports []policy.Ports) {
	if p.Addr().IsLoopback() && p.Bits() >= 8 {
		return // no packet for it gets as far as the sets
	}
	for _, r := range ports {
		for low := uint32(r.Low); low <= uint32(r.High); {
			free := min(bits.TrailingZeros32(low), bits.Len32(uint32(r.High)-low+1)-1)
			s := shape{l, p.Addr().Is6(), uint8(p.Bits()), uint8(16 - free)}
			es[entry{s, p.Masked().Addr(), r.UDP, uint16(low)}] = struct{}{}
			low += 1 << free
		}
	}
}

// without returns the entries that other lacks.
func (es entries) without(other entries) (rest []entry) {
	for e := range es {
		if _, found := other[e]; !found {
			rest = append(rest, e)
		}
	}
	return rest
}

// ruleEntries needs no longest match, since a denial beats an allowance however wide either is.
func ruleEntries(p *policy.Policy) entries {
	all := entries{}
	for _, rule := range p.Addresses() {
		all.add(denied, rule.Prefix, rule.Deny)
		all.add(allowed, rule.Prefix, rule.Allow)
	}
	for _, peer := range p.Peers() {
		all.add(peers, peer, []policy.Ports{{UDP: true, High: 65535}})
	}
	return all
}

func openEntries(addr netip.Addr, ports []policy.Ports) entries {
	all := entries{}
	all.add(opened, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), ports)
	return all
}
