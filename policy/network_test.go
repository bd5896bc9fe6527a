package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

var (
	modelPorts = map[string][2]uint16{":22": {22, 22}, ":443": {443, 443}, ":80-443": {80, 443},
		":400-65535": {400, 65535}, ":*": {0, 65535}}
	probePorts = []uint16{1, 22, 79, 80, 81, 400, 443, 444, 65535}
	// Each range is written as in a rule.
	modelRanges = map[string]string{
		"0.0.0.0/0": "0.0.0.0/0", "10.0.0.0/8": "10.0.0.0/8", "10.1.0.0/16": "10.1.0.0/16", "10.1.2.3": "10.1.2.3/32",
		"[::ffff:10.1.2.3]": "10.1.2.3/32", "[::/0]": "::/0", "[2001:db8::/32]": "2001:db8::/32",
		"[2001:db8::1]": "2001:db8::1/128",
	}
	probeAddrs = []string{"10.1.2.3", "::ffff:10.1.2.3", "10.1.2.4", "10.2.0.1", "203.0.113.1", "169.254.0.1",
		"2001:db8::1", "2001:db8::2", "3fff::1"}
)

func (m *model) hostName() string {
	return strings.ReplaceAll(m.join([]string{"a", "b", "ab"}, 3), "/", ".")
}

func hostEntry(m *model) (Kind, string) {
	host := pick(m, m.hostName(), m.hostName(), "*."+m.hostName(), "*."+pick(m, "a", "b"), "*",
		pick(m, "0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.2.3"), pick(m, "[::ffff:10.1.2.3]", "[::/0]",
			"[2001:db8::/32]", "[2001:db8::1]"))
	if m.IntN(3) > 0 {
		host = pick(m, "", "", "udp://") + host + pick(m, ":22", ":443", ":80-443", ":400-65535", ":*")
	}
	return pick(m, NetworkAllow, NetworkAllow, NetworkDeny), host
}

func coversHost(name string, addr netip.Addr, udp bool, port uint16) func(modelRule) bool {
	return func(r modelRule) bool {
		host, forUDP := strings.CutPrefix(r.pattern, "udp://")
		onPort := r.kind == NetworkDeny || !udp && (port == 80 || port == 443)
		for suffix, span := range modelPorts {
			if rest, ok := strings.CutSuffix(host, suffix); ok {
				host, onPort = rest, udp == forUDP && span[0] <= port && port <= span[1]
			}
		}
		if prefix, ok := modelRanges[host]; ok {
			return onPort && netip.MustParsePrefix(prefix).Contains(addr.Unmap())
		}
		suffix, wildcard := strings.CutPrefix(host, "*")
		if r.kind == NetworkAllow && (addr.IsLinkLocalUnicast() || wildcard && addr.IsPrivate()) {
			return false
		}
		return onPort && name != "" && (name == host || wildcard && strings.HasSuffix(name, suffix))
	}
}

func holds(list []Ports, udp bool, port uint16) bool {
	return slices.ContainsFunc(list, func(p Ports) bool { return p.UDP == udp && p.Low <= port && port <= p.High })
}

func eachPort(f func(udp bool, port uint16)) {
	for _, port := range probePorts {
		f(false, port)
		f(true, port)
	}
}

func TestHostsAgreeWithModel(t *testing.T) {
	for seed := range uint64(300) {
		m := newModel(seed, hostEntry)
		p := m.compile(t)
		for range 15 {
			name, reachable := m.hostName(), false
			eachPort(func(udp bool, port uint16) {
				covers := coversHost(name, netip.Addr{}, udp, port)
				d := p.Host(strings.ToUpper(name)+".", netip.Addr{}, udp, port)
				m.check(t, fmt.Sprintln("seed", seed, name, udp, port), d, m.matching(covers, NetworkAllow),
					m.matching(covers, NetworkDeny))
				reachable = reachable || d.Allowed
			})
			if p.Lookup(name).Allowed != reachable {
				t.Fatalf("seed %d: Lookup(%s) is not %t: %v", seed, name, reachable, m.rules)
			}
			addr := netip.MustParseAddr(pick(m, probeAddrs...))
			admitted, d := p.Admit(name, addr)
			if d.Allowed != (len(admitted) > 0) {
				t.Fatalf("seed %d: Admit(%s, %s) = %v, %t: %v", seed, name, addr, admitted, d.Allowed, m.rules)
			}
			eachPort(func(udp bool, port uint16) {
				covers := coversHost(name, addr, udp, port)
				want := len(m.matching(covers, NetworkAllow)) > 0 && len(m.matching(covers, NetworkDeny)) == 0
				got, open := p.Host(name, addr, udp, port).Allowed, holds(admitted, udp, port)
				byAddr := p.Host("", addr, udp, port).Allowed
				if got != want || open && !want || want && !open && !byAddr {
					t.Fatalf("seed %d: %s at %s, %t, %d: allowed %t and admitted %t, want %t: %v", seed, name, addr,
						udp, port, got, open, want, m.rules)
				}
			})
		}
	}
}

func TestAddressesAgreeWithHost(t *testing.T) {
	for seed := range uint64(300) {
		m := newModel(seed, hostEntry)
		p := m.compile(t)
		table := p.Addresses()
		for _, s := range probeAddrs {
			addr, longest := netip.MustParseAddr(s), AddressRule{}
			for _, row := range table {
				if row.Prefix.Contains(addr.Unmap()) && row.Prefix.Bits() > longest.Prefix.Bits() {
					longest = row
				}
			}
			eachPort(func(udp bool, port uint16) {
				covers, d := coversHost("", addr, udp, port), p.Host("", addr, udp, port)
				m.check(t, fmt.Sprintln("seed", seed, addr, udp, port), d, m.matching(covers, NetworkAllow),
					m.matching(covers, NetworkDeny))
				if holds(longest.Allow, udp, port) != d.Allowed ||
					holds(longest.Deny, udp, port) != (!d.Allowed && !d.Unlisted()) {
					t.Fatalf("seed %d: %s, %t, %d: %v disagrees with %v", seed, addr, udp, port, longest, d)
				}
			})
		}
	}
}

func TestTargets(t *testing.T) {
	p := mustLoad(t, request(bare+`network:
  allow: [API.Example.com., "*.example.org", bücher.example, "localhost:5432", "udp://[2001:db8::1]:123", "*:8080"]
  deny: [uploads.example.org]`), nowhere)
	for target, want := range map[string]bool{
		"api.example.com": true, "api.example.com:80": true, "api.example.com:22": false,
		"udp://api.example.com:443": false,
		"api.example.com.evil.test": false, "evilapi.example.com": false, "x.api.example.com": false,
		"a.b.example.org": true, "example.org": false, "uploads.example.org": false, "uploads.example.org:8080": false,
		"xn--bcher-kva.example": true, "BÜCHER.example": true, "bucher.example": false,
		"localhost:5432": true, "127.0.0.1:5432": true, "[::1]:5432": true, "localhost:5433": false,
		"udp://[2001:db8::1]:123": true, "[2001:db8::1]:123": false,
		"any.example:8080": true, "localhost:8080": false, "203.0.113.1:8080": false,
	} {
		if d, err := p.Target(target); err != nil || d.Allowed != want {
			t.Errorf("%s: got %t, %v, want %t", target, d.Allowed, err, want)
		}
	}
	for _, target := range []string{"*.example.org", "10.0.0.0/8", "a.example:1-2", "https://a.example", "",
		"a.example:53"} {
		if _, err := p.Target(target); err == nil {
			t.Errorf("%q was taken for one destination", target)
		}
	}
}

func TestPrivateLiftsOnlyPrivate(t *testing.T) {
	p := mustLoad(t, request(bare+`network: {allow: ["*.example.org"], private: true}`), nowhere)
	for addr, want := range map[string]bool{"10.0.0.1": true, "127.0.0.1": true, "169.254.0.1": false} {
		if _, d := p.Admit("a.example.org", netip.MustParseAddr(addr)); d.Allowed != want {
			t.Errorf("%s: got %t, want %t", addr, d.Allowed, want)
		}
	}
}

func TestPeers(t *testing.T) {
	for listen, want := range map[string]string{
		"[]": "[127.0.0.0/8 ::1/128]", `["*"]`: "[0.0.0.0/0 ::/0]",
		"[LocalHost, 10.0.0.0/8]": "[127.0.0.0/8 ::1/128 10.0.0.0/8]",
	} {
		if got := fmt.Sprint(mustLoad(t, request(bare+"network: {listen: "+listen+"}"), nowhere).Peers()); got != want {
			t.Errorf("%s: got %s, want %s", listen, got, want)
		}
	}
}
