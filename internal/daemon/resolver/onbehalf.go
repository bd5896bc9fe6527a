package resolver

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/policy"
)

// This file has the lookups that the daemon makes for a sandbox, with no query from it.

// Preview returns the addresses that a name would resolve to under p, and opens none. If the servers have
// not answered in full when ctx ends, it returns nothing.
func (c *Client) Preview(ctx context.Context, name string, p *policy.Policy) (addresses []netip.Addr) {
	types := []uint16{dns.TypeA, dns.TypeAAAA}
	answers := make(chan *answer, len(types))
	for _, qtype := range types {
		go func() {
			q := question{name, qtype}
			a := c.settings.hostsFile().answer(q)
			if a == nil {
				a = c.settings.nameServers().search(q, p)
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

// Prime looks up the names that a policy lists, for a process that has their addresses cached
// already. It waits only briefly; later answers still count.
func (c *Client) Prime(names []string) {
	const maxWait, atOnce, maxNames = time.Second, 16, 256
	done := make(chan struct{})
	go func() {
		defer close(done)
		var lookups sync.WaitGroup
		running := make(slots, atOnce)
		for _, name := range names[:min(len(names), maxNames)] {
			for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
				running <- struct{}{}
				lookups.Go(func() {
					defer running.release()
					found := c.lookup(question{name, qtype}).wait()
					_, _, _ = c.openAddresses(name, found) // a failure leaves the address closed
				})
			}
		}
		lookups.Wait()
	}()
	select {
	case <-done:
	case <-time.After(maxWait):
	}
}
