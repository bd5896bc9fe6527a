package bpf

import (
	"cmp"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

var errRemoved = errors.New("the sandbox has ended")

// install puts a policy's network rules in the maps. An adopted sandbox has them already, unless
// its daemon died while changing them.
func (s *Sandbox) install(p *policy.Policy) error {
	wanted := compileRules(s.rules.id, p)
	switch {
	case len(s.cgroups) == 0: // it is new, and can make no socket yet
		if err := s.rules.erase(&s.k.maps); err != nil {
			return err
		}
		s.rules = wanted
		return wanted.write(&s.k.maps)
	case s.rules.equal(wanted):
		return nil
	}
	return s.Change(p, nil)
}

// Change puts another policy's network rules in force in one step, with open as the addresses
// that lookups have opened. If it fails, the old ones hold. Open connections do not notice.
func (s *Sandbox) Change(p *policy.Policy, open map[netip.Addr][]policy.Ports) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	maps := &s.k.maps
	if err := s.spare.erase(maps); err != nil {
		return err
	}
	s.spare = compileRules(s.spare.id, p)
	err := s.spare.write(maps)
	for addr, ports := range open {
		err = cmp.Or(err, s.spare.openAddress(maps, addr, ports))
	}
	if err == nil && s.spare.id&secondSet != 0 {
		err = maps.Flipped.Put(s.id, true)
	} else if err == nil {
		err = maps.Flipped.Delete(s.id)
	}
	if err == nil {
		s.rules, s.spare = s.spare, s.rules
		awaitPrograms() // one that still reads the old set must find it whole
	}
	if left := s.spare.erase(maps); left != nil {
		slog.Error("cannot remove network rules that are not in force", "error", left)
	}
	return err
}

// awaitPrograms returns when every program that was running has ended: after an RCU grace period.
func awaitPrograms() {
	const membarrierGlobal = 1
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0); errno != 0 {
		time.Sleep(200 * time.Millisecond) // nohz_full kernels do not offer it
	}
}

// Open opens ports, beside those that are open already, on an address that an allowed name
// resolved to.
func (s *Sandbox) Open(addr netip.Addr, ports []policy.Ports) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	return s.rules.openAddress(&s.k.maps, addr, ports)
}

// Close closes all that Open has opened on an address. Open TCP connections do not notice.
func (s *Sandbox) Close(addr netip.Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := deleteAll(s.k.maps.Ports, s.rules.open[addr])
	if err == nil {
		delete(s.rules.open, addr)
	}
	return err
}

// Opened returns what is open, also from an earlier daemon's time. The ranges may overlap.
func (s *Sandbox) Opened() map[netip.Addr][]policy.Ports {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := map[netip.Addr][]policy.Ports{}
	for addr, keys := range s.rules.open {
		for _, key := range keys {
			open[addr] = append(open[addr], key.block())
		}
	}
	return open
}
