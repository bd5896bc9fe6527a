package bpf

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/policy"
)

// Config describes a sandbox to the programs.
type Config struct {
	// Cgroup is the id of the cgroup of the sandbox's processes, and identifies it in events.
	Cgroup, BrokerCgroup uint64
	// ProxyCgroup is 0 for a sandbox without credentials.
	ProxyCgroup uint64
	Policy      *policy.Policy
	// WatchOpens says that Landlock alone refuses the sandbox's reads.
	WatchOpens bool
	// LSM has the lsm engine judge the sandbox, and Root says that its user is root.
	LSM, Root bool
	// Commands has the rules for commands consulted even if there are none yet.
	Commands bool
}

// Sandbox is one sandbox's share of the maps.
type Sandbox struct {
	k        *Kernel
	id       uint64
	watching bool

	mu      sync.Mutex
	removed bool
	cgroups []uint64
	// The ids of its tables, or 0: the lsm engine's, and the one for [Sandbox.JudgeExecs].
	table, execTable uint64
	// The network rules that are in force, and room for the next.
	rules, spare *ruleSet
}

func (k *Kernel) claim(id uint64) *Sandbox {
	if s := k.inherited[id]; s != nil {
		return s
	}
	return &Sandbox{k: k, id: id, rules: newRuleSet(id), spare: newRuleSet(id | secondSet)}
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
	if err := s.install(c.Policy); err != nil {
		return err
	}
	member := netMember{Sandbox: s.id}
	for flag, set := range map[netMemberFlags]bool{
		netMemberFlagsMEMBER_AUDIT_EXEC:    c.Policy.Audits(policy.Exec) || c.Policy.AuditOnly,
		netMemberFlagsMEMBER_AUDIT_CONNECT: c.Policy.Audits(policy.Connect) || c.Policy.AuditOnly,
		netMemberFlagsMEMBER_AUDIT_WRITE:   c.Policy.Audits(policy.Write) || c.Policy.AuditOnly,
		netMemberFlagsMEMBER_AUDIT_READ:    c.Policy.Audits(policy.Read) || c.Policy.AuditOnly,
		netMemberFlagsMEMBER_AUDIT_ONLY:    c.Policy.AuditOnly,
		netMemberFlagsMEMBER_ROOT:          c.Root,
		netMemberFlagsMEMBER_COMMANDS:      c.Commands || c.Policy.Restricts(policy.Exec),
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
	if c.ProxyCgroup != 0 {
		s.cgroups = append(s.cgroups, c.ProxyCgroup)
		if err := s.k.putMember(c.ProxyCgroup, netMember{Sandbox: s.id, Flags: netMemberFlagsMEMBER_BROKER | netMemberFlagsMEMBER_PROXY}); err != nil {
			return err
		}
	}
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

// Remove takes the sandbox out of the maps. That lifts the lsm engine's rules, so its processes must
// be gone.
func (s *Sandbox) Remove() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removed = true
	maps := &s.k.maps
	err := errors.Join(deleteAll(maps.Members, s.cgroups), s.rules.erase(maps), s.spare.erase(maps), deleteAll(maps.Flipped, []uint64{s.id}))
	s.k.dropTable(s.table)
	s.k.dropTable(s.execTable)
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
