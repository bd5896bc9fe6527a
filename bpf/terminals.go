package bpf

import (
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/policy"
)

// loadDevice loads the program that judges terminals. It is attached along with the network programs.
func (k *Kernel) loadDevice() error {
	spec, err := obj.LoadDevice()
	if err != nil {
		return err
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	k.onCgroup[ebpf.AttachCGroupDevice] = objects.DetachProgram(obj.DeviceProgOnDevice)
	k.namedTerminals = objects.DetachMap(obj.DeviceMapNamedTerminals)
	var stat unix.Stat_t
	if err := unix.Stat(policy.TerminalFolder, &stat); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return objects.Maps[obj.DeviceMapDevpts].Put(uint32(0), kernelDevice(stat.Dev))
}

// kernelDevice spells a device as the kernel does to itself.
func kernelDevice(device uint64) uint32 {
	const minorBits = 20
	return unix.Major(device)<<minorBits | unix.Minor(device)
}

// NameTerminals lets the sandbox open those terminals of others that p names, and no more.
func (s *Sandbox) NameTerminals(p *policy.Policy) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	wanted := map[obj.DeviceTerminalKey]bool{}
	for op, use := range map[policy.Op]obj.DeviceTerminalUse{
		policy.Read: obj.DeviceTerminalUseTERMINAL_READ, policy.Write: obj.DeviceTerminalUseTERMINAL_WRITE,
	} {
		numbers, every := p.NamedTerminals(op)
		if every {
			numbers = []int{int(obj.DeviceTerminalNumberEVERY_TERMINAL)}
		}
		for _, number := range numbers {
			wanted[obj.DeviceTerminalKey{Sandbox: s.id, Number: obj.DeviceTerminalNumber(number), Use: use}] = true
		}
	}
	stale := slices.DeleteFunc(slices.Clone(s.terminals), func(key obj.DeviceTerminalKey) bool { return wanted[key] })
	if err := deleteAll(s.k.namedTerminals, stale); err != nil {
		return err
	}
	s.terminals = slices.Collect(maps.Keys(wanted))
	return putAll(s.k.namedTerminals, wanted)
}

// Terminal returns the path of the terminal that a [Terminal] event is about.
func (e Event) Terminal() string { return policy.TerminalPath(int(e.detail)) }
