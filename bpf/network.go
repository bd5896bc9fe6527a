package bpf

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/policy"
)

func (k *Kernel) loadNet(cgroup string) error {
	spec, err := obj.LoadNet()
	if err != nil {
		return err
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	for name, program := range spec.Programs {
		k.onCgroup[program.AttachType] = objects.DetachProgram(name)
	}
	if err := k.AttachNetwork(cgroup); err != nil {
		return err
	}
	return objects.Assign(&k.maps)
}

// AttachNetwork attaches the network programs, and the one for terminals, to a cgroup.
func (k *Kernel) AttachNetwork(cgroup string) error {
	dir, err := os.Open(cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	for hook, program := range k.onCgroup {
		if err := attach(int(dir.Fd()), program, hook); err != nil {
			return fmt.Errorf("attach to %s: %w", hook, err)
		}
	}
	return nil
}

// attach puts program on the cgroup, replacing an earlier daemon's in one step. It makes no link:
// a link ends with its pin, as when a mount namespace goes, but this lasts as long as the cgroup.
func attach(cgroup int, program *ebpf.Program, hook ebpf.AttachType) error {
	attached, err := link.QueryPrograms(link.QueryOptions{Target: cgroup, Attach: hook})
	if err != nil {
		return err
	}
	options := link.RawAttachProgramOptions{
		Target: cgroup, Program: program, Attach: hook, Flags: unix.BPF_F_ALLOW_MULTI,
	}
	if len(attached.Programs) > 0 {
		old, err := ebpf.NewProgramFromID(attached.Programs[0].ID)
		if err != nil {
			return err
		}
		defer old.Close()
		options.Anchor = link.ReplaceProgram(old)
	}
	return link.RawAttachProgram(options)
}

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
	m := &s.k.maps
	if err := s.spare.erase(m); err != nil {
		return err
	}
	s.spare = compileRules(s.spare.id, p)
	err := s.switchToSpare(open)
	if err := s.spare.erase(m); err != nil {
		slog.Error("cannot remove network rules that are not in force", "error", err)
	}
	return err
}

// switchToSpare writes the spare set of rules to the maps, and swaps it with the one in force.
func (s *Sandbox) switchToSpare(open map[netip.Addr][]policy.Ports) error {
	m := &s.k.maps
	err := s.spare.write(m)
	if err != nil {
		return err
	}
	for addr, ports := range open {
		if err := s.spare.openAddress(m, addr, ports); err != nil {
			return err
		}
	}
	if s.spare.id&secondSet != 0 {
		err = m.Flipped.Put(s.id, true)
	} else {
		err = m.Flipped.Delete(s.id)
	}
	if err != nil {
		return err
	}
	s.rules, s.spare = s.spare, s.rules
	awaitPrograms() // one that still reads the old set must find it whole
	return nil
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
			open[addr] = append(open[addr], portsOf(key))
		}
	}
	return open
}
