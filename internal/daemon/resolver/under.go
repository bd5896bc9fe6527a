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

// KnownAs returns, sorted, every name by which the sandbox may have come to an address: those in its book,
// and those in /etc/hosts, which programs look up without a query.
func (c *Client) KnownAs(addr netip.Addr) []string {
	names := c.NamesOf(addr)
	names = append(names, c.hosts.Load().byAddress[addr.Unmap()]...)
	slices.Sort(names)
	return slices.Compact(names)
}
