package importer

import (
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// codexNetwork is what Codex's tables for the network add up to. Their denials go straight to the policy.
type codexNetwork struct {
	enabled bool
	// proxied says that only listed hosts can be reached.
	proxied bool
	// limited says that only HTTP's reading methods are allowed.
	limited bool
	allowed []hostRule
}

// codexProxy converts a table whose key enabled turns on the proxy, and not the network.
func (c *converter) codexProxy(n *codexNetwork, o *object) {
	n.proxied = o.flag("enabled", false) || n.proxied
	c.codexHosts(n, o)
}

func (c *converter) codexHosts(n *codexNetwork, o *object) {
	n.limited = o.oneOf(o.remove("mode"), "full", "limited") == "limited" || n.limited
	n.proxied = o.has("allowed_domains", "domains") || n.proxied
	convert := func(what, pattern, verdict string) {
		for _, domain := range codexDomains(pattern) {
			// Codex takes the port off, so a restriction holds for all.
			switch verdict {
			case "allow":
				n.allowed = append(n.allowed, hostRule{what, domain})
			case "review":
				c.askDomain(what, hostOf(domain))
			default:
				c.denyDomain(what, hostOf(domain), "")
			}
		}
	}
	lists := func(key, verdict string) {
		for _, pattern := range o.list(key) {
			convert(item(o, key, pattern), pattern, verdict)
		}
	}
	lists("allowed_domains", "allow")
	lists("denied_domains", "deny")
	lists("review_domains", "review")
	domains := o.object("domains")
	for m := range domains.all() {
		convert(domains.name(m.key), m.key, domains.oneOf(m, "allow", "deny"))
	}
	sockets := o.object("unix_sockets")
	for m := range sockets.all() {
		what := sockets.name(m.key)
		if sockets.oneOf(m, "allow", "deny", "none") == "allow" {
			c.offer(what, policy.SocketsAllow, glob.Escape(m.key), "a socket's server may run commands outside")
		} else {
			c.add(what, policy.SocketsDeny, glob.Escape(m.key), "")
		}
	}
}

// codexDomains spells out **.example.com, which is the name and its subdomains.
func codexDomains(pattern string) []string {
	pattern = strings.TrimSpace(pattern)
	if name, ok := strings.CutPrefix(pattern, "**."); ok {
		return []string{name, "*." + name}
	}
	return []string{pattern}
}

func (c *converter) addCodexNetwork(n codexNetwork) {
	if n.enabled && !n.proxied {
		n.allowed = []hostRule{{"the network", "*"}}
		c.remark(narrower, "the network", "only public hosts can be reached, by name and over TCP")
	}
	for _, host := range n.allowed {
		switch {
		case !n.enabled:
			c.offer(host.what, policy.NetworkAllow, host.domain, "the network is not turned on")
		case n.limited:
			c.offer(host.what, policy.NetworkAllow, host.domain, "a policy cannot limit the methods of HTTP")
		default:
			c.allowDomain(host.what, host.domain)
		}
	}
}
