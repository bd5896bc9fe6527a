package bpf

import (
	"net/netip"

	"github.com/agentd/agentd/bpf/obj"
)

// Container is what a sandbox in one has in place of the host's.
type Container struct {
	// Terminals is the device of its /dev/pts.
	Terminals uint64
	// OwnNetwork says that it has a network namespace, in which these are its addresses. Beyond the first few, the
	// sandbox reaches its own servers there only as the rules allow.
	OwnNetwork bool
	Addresses  []netip.Addr
}

// SetContainer describes the sandbox's container, or what has become of it.
func (s *Sandbox) SetContainer(c Container) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	entry := obj.NetContainer{Devpts: kernelDevice(c.Terminals), OwnNetwork: c.OwnNetwork}
	for i := range min(len(c.Addresses), len(entry.Addresses)) {
		entry.Addresses[i].Byte = c.Addresses[i].As16()
	}
	return s.k.maps.Containers.Put(s.id, entry)
}
