package resolver

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/policy"
)

func plain(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func (r *Resolver) answer(a asker, q dns.Question, reply *dns.Msg) {
	name, upstream := plain(q.Name), r.upstream.get()
	if d := a.policy.Load().Lookup(name); !d.Allowed {
		// Not REFUSED: a client would ask its other servers, and give up on its search list.
		reply.Rcode = dns.RcodeNameError
		a.refuse(name, d, q.Qtype == dns.TypePTR || upstream.isGuess(name, a.policy.Load()))
		return
	}
	switch {
	case q.Qclass != dns.ClassINET, q.Qtype == dns.TypeANY, q.Qtype == dns.TypeAXFR, q.Qtype == dns.TypeIXFR:
		reply.Rcode = dns.RcodeNotImplemented
		return
	case q.Qtype == dns.TypeHTTPS, q.Qtype == dns.TypeSVCB:
		return // these carry addresses of their own, and keys that would hide the server's name
	case !a.lookups.take():
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	defer a.lookups.release()
	response, err := upstream.ask(name, q.Qtype)
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	records, refused, err := a.filter(name, response.Answer)
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	if refused.Rule != nil {
		a.refuse(name, refused, slices.ContainsFunc(records, isAddress))
	}
	reply.Rcode, reply.Answer = response.Rcode, records
	reply.Ns = slices.DeleteFunc(response.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeSOA })
}

func addressOf(rr dns.RR) (netip.Addr, bool) {
	switch rr := rr.(type) {
	case *dns.A:
		return netip.AddrFromSlice(rr.A)
	case *dns.AAAA:
		return netip.AddrFromSlice(rr.AAAA)
	}
	return netip.Addr{}, false
}

func isAddress(rr dns.RR) bool {
	_, ok := addressOf(rr)
	return ok
}

// filter keeps the records that are about name or its aliases, and opens their addresses.
func (c *Client) filter(name string, records []dns.RR) (kept []dns.RR, refused policy.Decision, err error) {
	const maxAliases = 16
	aliases := map[string]bool{name: true}
	for range maxAliases { // a chain's records may come in any order
		before := len(aliases)
		for _, rr := range records {
			if alias, ok := rr.(*dns.CNAME); ok && aliases[plain(alias.Hdr.Name)] {
				aliases[plain(alias.Target)] = true
			}
		}
		if len(aliases) == before {
			break
		}
	}
	for _, rr := range records {
		if h := rr.Header(); !aliases[plain(h.Name)] || h.Rrtype == dns.TypeHTTPS || h.Rrtype == dns.TypeSVCB {
			continue
		}
		if addr, ok := addressOf(rr); ok {
			d, err := c.admit(name, addr, time.Duration(min(rr.Header().Ttl, 86400))*time.Second)
			if err != nil {
				return nil, refused, err
			} else if !d.Allowed {
				refused = d
				continue
			}
		}
		kept = append(kept, rr)
	}
	return kept, refused, nil
}

func (a asker) refuse(name string, d policy.Decision, quiet bool) {
	facts := audit.Decided(audit.DNS, "lookup", name, d)
	facts.Layer, facts.Quiet = "resolver", facts.Quiet || quiet
	facts.Process = audit.Actor{PID: a.PID, PPID: a.PPID}
	facts.Process.Exe, _ = os.Readlink(proc.Path(a.PID, "exe")) // it is waiting for the answer
	a.record(facts)
}

// isGuess reports whether a name is one that resolver libraries try by themselves: this host's
// own, or a whole name with a search domain added.
func (u upstream) isGuess(name string, p *policy.Policy) bool {
	host, _ := os.Hostname()
	host = plain(host)
	return name == host || slices.ContainsFunc(u.search, func(domain string) bool {
		stem, ok := strings.CutSuffix(name, "."+plain(domain))
		return ok && (strings.Contains(stem, ".") || stem == host || p.Lookup(stem).Allowed)
	})
}

// Add starts to serve a sandbox. Even with an error it returns the client, to be closed.
func (r *Resolver) Add(config Config) (*Client, error) {
	c := newClient(config)
	if err := c.restore(config.Opened); err != nil {
		return c, fmt.Errorf("open the addresses that the sandbox has looked up: %w", err)
	}
	if err := c.setHosts(r.hosts.get()); err != nil {
		return c, fmt.Errorf("open the addresses in /etc/hosts: %w", err)
	}
	return c, nil
}

// Prime looks up the names that a policy lists, for a process that has their addresses cached
// already. It waits only briefly; later answers still count.
func (r *Resolver) Prime(c *Client, names []string) {
	const patience, atOnce = time.Second, 16
	done, upstream := make(chan struct{}), r.upstream.get()
	go func() {
		defer close(done)
		var lookups sync.WaitGroup
		running := make(slots, atOnce)
		for _, name := range names[:min(len(names), maxLookups)] {
			for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
				running <- struct{}{}
				lookups.Go(func() {
					defer running.release()
					if response, err := upstream.ask(name, qtype); err == nil {
						_, _, _ = c.filter(name, response.Answer) // a failure leaves the address closed
					}
				})
			}
		}
		lookups.Wait()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}
