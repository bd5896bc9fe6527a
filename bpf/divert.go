package bpf

import (
	"errors"
	"net/netip"

	"github.com/agentd/agentd/bpf/obj"
)

// maxDiversions keeps one sandbox from filling the map.
const maxDiversions = 4096

var proxyAddress = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Reserve readies a port of the proxy for the connections to a registry's port. The sandbox can no longer connect to
// the first by itself, nor the proxy to a sandbox's server on the second.
func (s *Sandbox) Reserve(proxyPort, registryPort uint16) error {
	if err := s.Divert(netip.AddrPortFrom(proxyAddress, proxyPort), 0); err != nil {
		return err
	}
	return s.Divert(netip.AddrPortFrom(netip.IPv6Unspecified(), registryPort), 0)
}

// Onward has the name check judge all that is sent to a port of the proxy, from which it goes on to the caller's own
// proxies at other ports. There the proxy can no longer connect to a sandbox's server.
func (s *Sandbox) Onward(proxyPort uint16, upstreamPorts []uint16) error {
	for _, port := range upstreamPorts {
		if err := s.Divert(netip.AddrPortFrom(netip.IPv6Unspecified(), port), 0); err != nil {
			return err
		}
	}
	return s.Divert(netip.AddrPortFrom(proxyAddress, proxyPort), proxyPort)
}

// Divert leads the new connections to an address, if the rules allow them, to a port of the proxy.
func (s *Sandbox) Divert(from netip.AddrPort, proxyPort uint16) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	key := obj.NetDiversionKey{
		Sandbox: s.id, Remote: toAddress(from.Addr()), RemotePort: uint64(networkOrder(from.Port())),
	}
	if _, known := s.diversions[key]; known {
		return nil
	}
	if len(s.diversions) == maxDiversions {
		return errors.New("the sandbox's registries have had too many addresses")
	}
	if err := s.k.maps.Diversions.Put(key, networkOrder(proxyPort)); err != nil {
		return err
	}
	s.diversions[key] = networkOrder(proxyPort)
	return nil
}

// Undivert undoes every Divert. What is reserved or leads onward stays so.
func (s *Sandbox) Undivert() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, port := range s.diversions {
		if port == 0 || key.Remote == toAddress(proxyAddress) && key.RemotePort == uint64(port) {
			continue
		}
		if err := deleteAll(s.k.maps.Diversions, []obj.NetDiversionKey{key}); err != nil {
			return err
		}
		delete(s.diversions, key)
	}
	return nil
}
