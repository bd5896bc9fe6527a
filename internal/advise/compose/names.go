package compose

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// Paths spells absolute paths so that a policy holds for another checkout or user too.
type Paths struct{ Workspace, Home string }

// Literal returns the pattern that covers an absolute path, and no other beside it.
func (p Paths) Literal(name string) string { return p.Pattern(glob.Escape(name)) }

// Pattern shortens an absolute pattern.
func (p Paths) Pattern(pattern string) string {
	for _, start := range [][2]string{{".", p.Workspace}, {"~", p.Home}} {
		if dir := glob.Escape(start[1]); dir != "/" && glob.Within(pattern, dir) {
			pattern = start[0] + pattern[len(dir):]
			break
		}
	}
	if strings.TrimSpace(pattern) != pattern {
		pattern += "/" // an entry may not end in white space
	}
	return pattern
}

// Host returns the entry for one name or address, on a port, or on the web's if port is 0. It
// reports false for anything else, such as a wildcard or a range.
func Host(host string, port uint16, udp bool) (string, bool) {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if addr, err := netip.ParseAddr(host); err == nil {
		addr = addr.Unmap()
		switch {
		case addr == netip.IPv6Loopback() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}):
			host = "localhost"
		case addr.Is6():
			host = "[" + addr.String() + "]"
		default:
			host = addr.String()
		}
	} else if strings.ContainsAny(host, `*/:[]\`) {
		return "", false
	}
	// Local services have nothing to do with each other, so each gets its own port.
	if web := port == 80 || port == 443; port != 0 && (udp || !web || host == "localhost") {
		host += ":" + strconv.Itoa(int(port))
	}
	if udp {
		host = "udp://" + host
	}
	return host, Check(policy.NetworkAllow, host) == nil
}
