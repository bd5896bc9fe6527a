package bpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/policy"
)

// rules.h describes these.
const (
	refuse, allow = uint8(0), uint8(1)
	resolvedGroup = 255
	namedGroup    = 254
	secondSet     = 1 << 63
)

// The bits of each key that come before its last field.
var (
	rangeKeyBits = 8 * (binary.Size(netRangeKey{}) - 4 - 16)
	portKeyBits  = 8 * (binary.Size(netPortKey{}) - 4 - 2)
)

// ruleSet is the entries that one network policy has in the maps.
type ruleSet struct {
	id     uint64
	ranges map[netRangeKey]netGroup
	hosts  map[netHostKey]netGroup
	ports  map[netPortKey]uint8
	open   map[netip.Addr][]netPortKey // by lookups
}

func newRuleSet(id uint64) *ruleSet {
	return &ruleSet{id, map[netRangeKey]netGroup{}, map[netHostKey]netGroup{}, map[netPortKey]uint8{}, map[netip.Addr][]netPortKey{}}
}

func compileRules(id uint64, p *policy.Policy) *ruleSet {
	r := newRuleSet(id)
	for _, rule := range p.Addresses() {
		group := netGroup{Address: address(rule.Prefix.Addr()), Bits: uint8(prefixBits(rule.Prefix))}
		r.addPorts(group, rule.Allow, rule.Deny)
		r.addRange(netListLIST_ADDRESSES, rule.Prefix, group)
	}
	for _, peer := range p.Peers() {
		r.addRange(netListLIST_PEERS, peer, netGroup{})
	}
	groups := map[string]netGroup{} // most names have the same ports
	for _, rule := range p.NameRules() {
		ports := fmt.Sprint(rule.Allow, rule.Deny)
		group, known := groups[ports]
		if !known {
			group.Bits = namedGroup
			binary.NativeEndian.PutUint32(group.Address.Byte[:], uint32(len(groups)))
			groups[ports] = group
			r.addPorts(group, rule.Allow, rule.Deny)
		}
		key, name := netHostKey{Rules: id}, rule.Name
		if rule.Wildcard && name != "" {
			name = "." + name
		}
		copy(key.Name[:], name)
		r.hosts[key] = group
	}
	return r
}

func (r *ruleSet) addPorts(group netGroup, allowed, denied []policy.Ports) {
	for verdict, ports := range [...][]policy.Ports{refuse: denied, allow: allowed} {
		for _, key := range r.portKeys(group, ports) {
			r.ports[key] = uint8(verdict)
		}
	}
}

func (r *ruleSet) addRange(list netList, p netip.Prefix, group netGroup) {
	key := netRangeKey{PrefixBits: uint32(rangeKeyBits + prefixBits(p)), Rules: r.id, List: list, Address: address(p.Addr())}
	if p.Addr().Is4() {
		key.Ipv4 = 1
	}
	r.ranges[key] = group
}

func (r *ruleSet) equal(other *ruleSet) bool {
	return maps.Equal(r.ranges, other.ranges) && maps.Equal(r.hosts, other.hosts) && maps.Equal(r.ports, other.ports)
}

func (r *ruleSet) write(m *netMaps) error {
	return cmp.Or(putAll(m.Ports, r.ports), putAll(m.Ranges, r.ranges), putAll(m.Hosts, r.hosts))
}

func putAll[K comparable, V any](m *ebpf.Map, entries map[K]V) error {
	for key, value := range entries {
		if err := m.Put(key, value); err != nil {
			return err
		}
	}
	return nil
}

// erase leaves the set empty, in the maps too.
func (r *ruleSet) erase(m *netMaps) error {
	ports := slices.Collect(maps.Keys(r.ports))
	for _, keys := range r.open {
		ports = append(ports, keys...)
	}
	err := errors.Join(deleteAll(m.Ports, ports),
		deleteAll(m.Ranges, slices.Collect(maps.Keys(r.ranges))), deleteAll(m.Hosts, slices.Collect(maps.Keys(r.hosts))))
	if err == nil {
		*r = *newRuleSet(r.id)
	}
	return err
}

func (r *ruleSet) openAddress(m *netMaps, addr netip.Addr, ports []policy.Ports) error {
	for _, key := range r.portKeys(netGroup{Address: address(addr), Bits: resolvedGroup}, ports) {
		if slices.Contains(r.open[addr], key) {
			continue
		}
		if err := m.Ports.Put(key, allow); err != nil {
			return err
		}
		r.open[addr] = append(r.open[addr], key)
	}
	return nil
}

// portKeys covers each range of ports with aligned blocks, which a trie can match by prefix.
func (r *ruleSet) portKeys(group netGroup, ranges []policy.Ports) (keys []netPortKey) {
	for _, span := range ranges {
		for low := uint32(span.Low); low <= uint32(span.High); {
			free := min(bits.TrailingZeros32(low), bits.Len32(uint32(span.High)-low+1)-1)
			key := netPortKey{PrefixBits: uint32(portKeyBits + 16 - free), Rules: r.id, Group: group, Port: networkOrder(uint16(low))}
			if span.UDP {
				key.Udp = 1
			}
			keys, low = append(keys, key), low+1<<free
		}
	}
	return keys
}

func (key netPortKey) block() policy.Ports {
	low := networkOrder(key.Port)
	return policy.Ports{UDP: key.Udp != 0, Low: low, High: low | uint16(0xffff>>(int(key.PrefixBits)-portKeyBits))}
}

func address(a netip.Addr) netAddress { return netAddress{Byte: a.As16()} }

func (a netAddress) addr() netip.Addr { return netip.AddrFrom16(a.Byte).Unmap() }

func prefixBits(p netip.Prefix) int { return 128 - p.Addr().BitLen() + p.Bits() }

// networkOrder turns a port into the number that lies in memory as it does on the wire, and back.
func networkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}
