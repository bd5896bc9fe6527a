package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/policy"
)

const (
	refuse, allow = uint8(0), uint8(1)
	resolvedGroup = 255
	// maxResolved bounds the entries that one sandbox's lookups can add; the oldest go first.
	// Only new connections are judged, so open ones do not notice.
	maxResolved = 1 << 15
)

// The bits of each key that come before its last field.
var (
	rangeKeyBits = 8 * (binary.Size(netRangeKey{}) - 4 - 16)
	portKeyBits  = 8 * (binary.Size(netPortKey{}) - 4 - 2)
)

// Config describes a sandbox to the programs.
type Config struct {
	// Cgroup is the id of the cgroup of the sandbox's processes, and identifies it in events.
	Cgroup, BrokerCgroup uint64
	Policy               *policy.Policy
	// WatchOpens says that Landlock alone refuses the sandbox's reads.
	WatchOpens bool
	// LSM has the lsm engine judge the sandbox, and Root says that its user is root.
	LSM, Root bool
}

// Sandbox is one sandbox's share of the maps.
type Sandbox struct {
	k        *Kernel
	id       uint64
	watching bool

	mu       sync.Mutex
	removed  bool
	cgroups  []uint64
	table    uint64
	ranges   []netRangeKey
	ports    []netPortKey
	resolved map[netPortKey]uint64 // when each was last admitted
	clock    uint64
}

func (k *Kernel) claim(id uint64) *Sandbox {
	if s := k.inherited[id]; s != nil {
		return s
	}
	return &Sandbox{k: k, id: id, resolved: map[netPortKey]uint64{}}
}

// Add puts a sandbox in the maps. Until it has succeeded, the cgroup can make no IP socket. Even
// with an error it returns the sandbox, to be removed once it has no processes.
func (k *Kernel) Add(c Config) (*Sandbox, error) {
	k.mu.Lock()
	s := k.claim(c.Cgroup)
	delete(k.inherited, c.Cgroup)
	k.mu.Unlock()
	if err := s.fill(c); err != nil {
		return s, fmt.Errorf("fill the BPF maps: %w", err)
	}
	return s, nil
}

func (s *Sandbox) fill(c Config) error {
	for _, rule := range c.Policy.Addresses() {
		group := netGroup{Address: address(rule.Prefix.Addr()), Bits: uint8(prefixBits(rule.Prefix))}
		for verdict, ports := range [...][]policy.Ports{refuse: rule.Deny, allow: rule.Allow} {
			for _, key := range s.portKeys(group, ports) {
				s.ports = append(s.ports, key)
				if err := s.k.maps.Ports.Put(key, uint8(verdict)); err != nil {
					return err
				}
			}
		}
		if err := s.addRange(netListLIST_ADDRESSES, rule.Prefix, group); err != nil {
			return err
		}
	}
	for _, peer := range c.Policy.Peers() {
		if err := s.addRange(netListLIST_PEERS, peer, netGroup{}); err != nil {
			return err
		}
	}
	member := netMember{Sandbox: s.id}
	for flag, set := range map[netMemberFlags]bool{
		netMemberFlagsMEMBER_AUDIT_EXEC:    c.Policy.Audits(policy.Exec),
		netMemberFlagsMEMBER_AUDIT_CONNECT: c.Policy.Audits(policy.Connect),
		netMemberFlagsMEMBER_AUDIT_WRITE:   c.Policy.Audits(policy.Write),
		netMemberFlagsMEMBER_AUDIT_READ:    c.Policy.Audits(policy.Read),
		netMemberFlagsMEMBER_ROOT:          c.Root,
		netMemberFlagsMEMBER_COMMANDS:      c.Policy.Restricts(policy.Exec),
		netMemberFlagsMEMBER_ONLY_LISTED:   !c.Policy.File(policy.Exec, "").Allowed,
	} {
		if set {
			member.Flags |= flag
		}
	}
	// The table is whole before the member puts it in force. An adopted sandbox keeps its own.
	if c.LSM && s.table == 0 {
		var err error
		if s.table, err = s.k.addTable(c.Policy); err != nil {
			return err
		}
	}
	member.Table = s.table
	if c.WatchOpens && !s.k.SeesLandlock() {
		if err := s.k.watch(+1); err != nil {
			return err
		}
		s.watching = true
		member.Flags |= netMemberFlagsMEMBER_WATCH_OPENS
	}
	s.cgroups = []uint64{c.Cgroup, c.BrokerCgroup}
	return errors.Join(s.k.putMember(c.Cgroup, member), s.k.putMember(c.BrokerCgroup, netMember{Sandbox: s.id, Flags: netMemberFlagsMEMBER_BROKER}))
}

// putMember never replaces an entry. The kernel reuses the old one's memory at once, and a program
// that is still reading it could take its sandbox for one without rules.
func (k *Kernel) putMember(cgroup uint64, member netMember) error {
	if err := k.maps.Members.Update(cgroup, member, ebpf.UpdateNoExist); !errors.Is(err, ebpf.ErrKeyExist) {
		return err
	}
	return nil
}

func (s *Sandbox) addRange(list netList, p netip.Prefix, group netGroup) error {
	key := netRangeKey{PrefixBits: uint32(rangeKeyBits + prefixBits(p)), Sandbox: s.id, List: list, Address: address(p.Addr())}
	if p.Addr().Is4() {
		key.Ipv4 = 1
	}
	s.ranges = append(s.ranges, key)
	return s.k.maps.Ranges.Put(key, group)
}

func address(a netip.Addr) netAddress { return netAddress{Byte: a.As16()} }

func prefixBits(p netip.Prefix) int { return 128 - p.Addr().BitLen() + p.Bits() }

// networkOrder returns the number that lies in memory as port does on the wire.
func networkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}

// portKeys covers each range of ports with aligned blocks, which a trie can match by prefix.
func (s *Sandbox) portKeys(group netGroup, ranges []policy.Ports) (keys []netPortKey) {
	for _, r := range ranges {
		for low := uint32(r.Low); low <= uint32(r.High); {
			free := min(bits.TrailingZeros32(low), bits.Len32(uint32(r.High)-low+1)-1)
			key := netPortKey{PrefixBits: uint32(portKeyBits + 16 - free), Sandbox: s.id, Group: group, Port: networkOrder(uint16(low))}
			if r.UDP {
				key.Udp = 1
			}
			keys, low = append(keys, key), low+1<<free
		}
	}
	return keys
}

// Admit opens ports on an address that an allowed name resolved to.
func (s *Sandbox) Admit(addr netip.Addr, ports []policy.Ports) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errors.New("the sandbox has ended")
	}
	for _, key := range s.portKeys(netGroup{Address: address(addr), Bits: resolvedGroup}, ports) {
		if _, known := s.resolved[key]; !known {
			if err := s.k.maps.Ports.Put(key, allow); err != nil {
				return err
			}
		}
		s.clock++
		s.resolved[key] = s.clock
	}
	if len(s.resolved) <= maxResolved {
		return nil
	}
	var stale []netPortKey
	for key, admitted := range s.resolved {
		if admitted+maxResolved/2 <= s.clock {
			stale = append(stale, key)
			delete(s.resolved, key)
		}
	}
	return deleteAll(s.k.maps.Ports, stale)
}

// Remove takes the sandbox out of the maps. That lifts the lsm engine's rules, so its processes must
// be gone.
func (s *Sandbox) Remove() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removed = true
	ports := slices.Clone(s.ports)
	for key := range s.resolved {
		ports = append(ports, key)
	}
	err := errors.Join(deleteAll(s.k.maps.Members, s.cgroups), deleteAll(s.k.maps.Ranges, s.ranges), deleteAll(s.k.maps.Ports, ports))
	s.k.dropTable(s.table)
	if s.watching {
		s.watching = false
		err = errors.Join(err, s.k.watch(-1))
	}
	return err
}

func deleteAll[K comparable](m *ebpf.Map, keys []K) error {
	for _, key := range keys {
		if err := m.Delete(key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	return nil
}
