package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/policy"
)

// c/net/rules.h describes these.
const (
	refuse, allow = uint8(0), uint8(1)
	resolvedGroup = 255
	namedGroup    = 254
	secondSet     = 1 << 63
)

// The bits of each key that come before its last field.
var (
	rangeKeyBits = 8 * (binary.Size(obj.NetRangeKey{}) - 4 - 16)
	portKeyBits  = 8 * (binary.Size(obj.NetPortKey{}) - 4 - 2)
)

// ruleSet is the entries that one network policy has in the maps.
type ruleSet struct {
	id     uint64
	ranges map[obj.NetRangeKey]obj.NetGroup
	hosts  map[obj.NetHostKey]obj.NetGroup
	ports  map[obj.NetPortKey]uint8
	open   map[netip.Addr][]obj.NetPortKey // by lookups
}

func newRuleSet(id uint64) *ruleSet {
	return &ruleSet{
		id:     id,
		ranges: map[obj.NetRangeKey]obj.NetGroup{},
		hosts:  map[obj.NetHostKey]obj.NetGroup{},
		ports:  map[obj.NetPortKey]uint8{},
		open:   map[netip.Addr][]obj.NetPortKey{},
	}
}

func compileRules(id uint64, p *policy.Policy) *ruleSet {
	r := newRuleSet(id)
	for _, rule := range p.Addresses() {
		group := obj.NetGroup{Address: toAddress(rule.Prefix.Addr()), Bits: uint8(prefixBits(rule.Prefix))}
		r.addPorts(group, rule.Allow, rule.Deny)
		r.addRange(obj.NetListLIST_ADDRESSES, rule.Prefix, group)
	}
	for _, peer := range p.Peers() {
		r.addRange(obj.NetListLIST_PEERS, peer, obj.NetGroup{})
	}
	groups := map[string]obj.NetGroup{} // most names have the same ports
	for _, rule := range p.NameRules() {
		ports := fmt.Sprint(rule.Allow, rule.Deny)
		group, known := groups[ports]
		if !known {
			group.Bits = namedGroup
			binary.NativeEndian.PutUint32(group.Address.Byte[:], uint32(len(groups)))
			groups[ports] = group
			r.addPorts(group, rule.Allow, rule.Deny)
		}
		key, name := obj.NetHostKey{Rules: id}, rule.Name
		if rule.Wildcard && name != "" {
			name = "." + name
		}
		copy(key.Name[:], name)
		r.hosts[key] = group
	}
	return r
}

func (r *ruleSet) addPorts(group obj.NetGroup, allowed, denied []policy.Ports) {
	for verdict, ports := range [...][]policy.Ports{refuse: denied, allow: allowed} {
		for _, key := range r.portKeys(group, ports) {
			r.ports[key] = uint8(verdict)
		}
	}
}

func (r *ruleSet) addRange(list obj.NetList, p netip.Prefix, group obj.NetGroup) {
	key := obj.NetRangeKey{Rules: r.id, List: list, Address: toAddress(p.Addr())}
	key.PrefixBits = uint32(rangeKeyBits + prefixBits(p))
	if p.Addr().Is4() {
		key.Ipv4 = 1
	}
	r.ranges[key] = group
}

func (r *ruleSet) equal(other *ruleSet) bool {
	return maps.Equal(r.ranges, other.ranges) && maps.Equal(r.hosts, other.hosts) && maps.Equal(r.ports, other.ports)
}

func (r *ruleSet) write(m *obj.NetMaps) error {
	if err := putAll(m.Ports, r.ports); err != nil {
		return err
	}
	if err := putAll(m.Ranges, r.ranges); err != nil {
		return err
	}
	return putAll(m.Hosts, r.hosts)
}

// erase leaves the set empty, in the maps too.
func (r *ruleSet) erase(m *obj.NetMaps) error {
	ports := slices.Collect(maps.Keys(r.ports))
	for _, keys := range r.open {
		ports = append(ports, keys...)
	}
	err := errors.Join(deleteAll(m.Ports, ports),
		deleteAll(m.Ranges, slices.Collect(maps.Keys(r.ranges))),
		deleteAll(m.Hosts, slices.Collect(maps.Keys(r.hosts))))
	if err == nil {
		*r = *newRuleSet(r.id)
	}
	return err
}

func (r *ruleSet) openAddress(m *obj.NetMaps, addr netip.Addr, ports []policy.Ports) error {
	for _, key := range r.portKeys(obj.NetGroup{Address: toAddress(addr), Bits: resolvedGroup}, ports) {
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
func (r *ruleSet) portKeys(group obj.NetGroup, ranges []policy.Ports) (keys []obj.NetPortKey) {
	for _, span := range ranges {
		for low := uint32(span.Low); low <= uint32(span.High); {
			free := min(bits.TrailingZeros32(low), bits.Len32(uint32(span.High)-low+1)-1)
			key := obj.NetPortKey{Rules: r.id, Group: group, Port: networkOrder(uint16(low))}
			key.PrefixBits = uint32(portKeyBits + 16 - free)
			if span.UDP {
				key.Udp = 1
			}
			keys = append(keys, key)
			low += 1 << free
		}
	}
	return keys
}

func portsOf(key obj.NetPortKey) policy.Ports {
	low := networkOrder(key.Port)
	return policy.Ports{UDP: key.Udp != 0, Low: low, High: low | 0xffff>>(int(key.PrefixBits)-portKeyBits)}
}

func prefixBits(p netip.Prefix) int { return 128 - p.Addr().BitLen() + p.Bits() }
