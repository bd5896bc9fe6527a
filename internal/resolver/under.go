package resolver

import (
	"net/netip"
	"slices"

	"github.com/agentd/agentd/policy"
)

// OpenUnder returns what would stay open under another policy. It changes nothing.
func (c *Client) OpenUnder(p *policy.Policy) map[netip.Addr][]policy.Ports {
	c.writing.Lock()
	defer c.writing.Unlock()
	return judge(c.book.oldestFirst(), p).open()
}

// ListedAs returns the names that /etc/hosts gives an address. Programs look those up without a query.
func (c *Client) ListedAs(addr netip.Addr) (names []string) {
	h := c.hosts.Load()
	for _, name := range h.names {
		if slices.Contains(h.addresses[name], addr.Unmap()) {
			names = append(names, name)
		}
	}
	return names
}
