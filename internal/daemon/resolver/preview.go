package resolver

import (
	"context"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/policy"
)

// Preview returns the addresses that a name would resolve to under p, and opens none. If the servers have
// not answered in full when ctx ends, it returns nothing.
func (c *Client) Preview(ctx context.Context, name string, p *policy.Policy) (addresses []netip.Addr) {
	types := []uint16{dns.TypeA, dns.TypeAAAA}
	answers := make(chan *answer, len(types))
	for _, qtype := range types {
		go func() {
			q := question{name, qtype}
			a := c.system.hosts.get().answer(q)
			if a == nil {
				a = c.system.upstream.get().search(q, p)
			}
			answers <- a
		}()
	}
	for range types {
		select {
		case a := <-answers:
			for _, rr := range a.records {
				if addr, ok := addressOf(rr); ok {
					addresses = append(addresses, addr.Unmap())
				}
			}
		case <-ctx.Done():
			return nil
		}
	}
	return addresses
}
