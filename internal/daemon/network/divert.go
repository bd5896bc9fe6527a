package network

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/agentd/agentd/policy"
)

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

	narrowedPastProxy = policy.Unmatched(policy.NetworkAllow,
		"The rules were narrowed, and a connection through the credential proxy is judged only when it is made.")
)

// Diversion says at which port of a sandbox's proxy its connections to a registry arrive.
type Diversion struct {
	policy.Origin
	ProxyPort uint16 `json:"proxy_port"`
}

// Onward says at which port of its proxy a sandbox reaches the caller's own proxies, and which ports those have.
type Onward struct {
	ProxyPort     uint16   `json:"proxy_port"`
	UpstreamPorts []uint16 `json:"upstream_ports"`
	// Variables lead the sandbox's tools there. Without any, the sandbox has no such port.
	Variables []string `json:"variables"`
}

// Divert puts a sandbox's diversions in force. It is called once, before the sandbox has a process or its rules can
// change.
func (s *Sandbox) Divert(list []Diversion, onward Onward) error {
	s.diversions, s.onwardPort = list, onward.ProxyPort
	if onward.ProxyPort != 0 {
		if err := s.config.Maps.Onward(onward.ProxyPort, onward.UpstreamPorts); err != nil {
			return err
		}
	}
	for _, d := range list {
		if err := s.config.Maps.Reserve(d.ProxyPort, d.Port); err != nil {
			return err
		}
	}
	return s.divertUnder(s.config.Policy())
}

// divertUnder keeps the diversions only while p allows all of the registries: they may share addresses, so each port
// of the proxy serves them all.
func (s *Sandbox) divertUnder(p *policy.Policy) error {
	if len(s.diversions) == 0 {
		return nil
	}
	if slices.ContainsFunc(s.diversions, func(d Diversion) bool { return !p.Reaches(d.Origin) }) {
		return errors.Join(s.names.Observe(nil), s.config.Maps.Undivert())
	}
	for _, d := range s.diversions {
		for _, addr := range fixedAddresses(d.Host) {
			if err := s.divertAddress(d.Host, addr); err != nil {
				return err
			}
		}
	}
	return s.names.Observe(s.divertAddress)
}

func (s *Sandbox) divertAddress(host string, addr netip.Addr) error {
	for _, d := range s.diversions {
		if d.Host != host {
			continue
		}
		if err := s.config.Maps.Divert(netip.AddrPortFrom(addr, d.Port), d.ProxyPort); err != nil {
			return err
		}
	}
	return nil
}

// fixedAddresses returns those of a host that is never looked up.
func fixedAddresses(host string) []netip.Addr {
	if host == "localhost" {
		return []netip.Addr{loopback4, netip.IPv6Loopback()}
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}
	}
	return nil
}

// isDiverted reports whether a connection goes through the proxy to a host that a rule had to allow.
func (s *Sandbox) isDiverted(remote netip.AddrPort) bool {
	return remote.Addr() == loopback4 && (remote.Port() == s.onwardPort ||
		slices.ContainsFunc(s.diversions, func(d Diversion) bool { return d.ProxyPort == remote.Port() }))
}
