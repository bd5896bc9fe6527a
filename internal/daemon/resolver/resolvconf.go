package resolver

import (
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/linux/namespace"
)

// upstream is a resolv.conf, and what has been learnt of its servers.
type upstream struct {
	servers         []*server
	domains         []string
	ndots, attempts int
	timeout         time.Duration
	rotate, useTCP  bool
	trustAD         bool

	// from is where the servers are asked from.
	from *namespace.Set

	rotation atomic.Uint32
}

// parseUpstream has the defaults and bounds of resolv.conf(5).
func parseUpstream(text []byte) *upstream {
	const maxServers = 3
	u := &upstream{ndots: 1, attempts: 2, timeout: 5 * time.Second}
	host, _ := os.Hostname()
	if _, domain, ok := strings.Cut(canonical(host), "."); ok {
		u.domains = []string{domain}
	}
	for line := range strings.Lines(string(text)) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(fields[1]); err == nil && len(u.servers) < maxServers {
				u.servers = append(u.servers, &server{address: netip.AddrPortFrom(addr, 53).String()})
			}
		case "domain", "search":
			u.domains = nil
			for _, domain := range fields[1:] {
				domain = canonical(domain)
				if domain != "" {
					u.domains = append(u.domains, domain)
				}
			}
		case "options":
			for _, option := range fields[1:] {
				u.set(option)
			}
		}
	}
	if len(u.servers) == 0 {
		u.servers = []*server{{address: "127.0.0.1:53"}}
	}
	return u
}

// set takes the options that concern the servers. The others are for the client, which reads them too.
func (u *upstream) set(option string) {
	name, value, _ := strings.Cut(option, ":")
	n, _ := strconv.Atoi(value)
	switch name {
	case "ndots":
		u.ndots = min(max(n, 0), 15)
	case "attempts":
		u.attempts = min(max(n, 1), 5)
	case "timeout":
		u.timeout = time.Duration(min(max(n, 1), 30)) * time.Second
	case "rotate":
		u.rotate = true
	case "use-vc":
		u.useTCP = true
	case "trust-ad":
		u.trustAD = true
	}
}
