package resolver

import (
	"os"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/policy"
)

// search resolves an allowed name. A policy may list a short one, such as "db": the client is then
// refused each longer form that it tries, and asks for the name itself last. So the search list is
// gone through here, and the name that is found is given as the short one's alias.
func (u *upstream) search(q question, p *policy.Policy) *answer {
	dots := strings.Count(q.name, ".")
	if dots >= u.ndots || len(u.domains) == 0 || !slices.Contains(p.Names(), q.name) {
		return resolve(q, u.ask)
	}
	var itself *answer
	if dots > 0 { // with a high ndots, this is most likely a whole name
		itself = resolve(q, u.ask)
		if !u.isNoHost(q, itself) {
			return itself
		}
	}
	for _, domain := range u.domains {
		long := q.name + "." + domain
		if p.Denies(long) {
			continue
		}
		a := resolve(question{long, q.qtype}, u.ask)
		if u.isNoHost(question{long, q.qtype}, a) {
			continue
		}
		// A failure ends the search too, since a later domain might give another host of that name.
		if a.rcode == dns.RcodeSuccess {
			alias := &dns.CNAME{Hdr: q.header(dns.TypeCNAME), Target: long + "."}
			a.records = slices.Insert(a.records, 0, dns.RR(alias))
			a.authentic = false
		}
		return a
	}
	if itself == nil {
		return resolve(q, u.ask)
	}
	return itself
}

var otherFamily = map[uint16]uint16{dns.TypeA: dns.TypeAAAA, dns.TypeAAAA: dns.TypeA}

// isNoHost reports whether a search for q goes on after its answer a. As in the C library, it passes a
// name with no address of either family: some signed zones never say that a name does not exist.
func (u *upstream) isNoHost(q question, a *answer) bool {
	isEmpty := func(a *answer) bool {
		return a.rcode == dns.RcodeSuccess && !slices.ContainsFunc(a.records, isAddress)
	}
	other, wantsAddress := otherFamily[q.qtype]
	if wantsAddress && isEmpty(a) {
		return isEmpty(resolve(question{q.name, other}, u.ask))
	}
	return a.rcode == dns.RcodeNameError
}

// isGuess reports whether a name is one that resolver libraries try by themselves: this host's
// own, a whole name with a search domain added, or another form of a short name that is allowed.
func (u *upstream) isGuess(name string, p *policy.Policy) bool {
	host, _ := os.Hostname()
	expected := func(stem string) bool {
		allowedIn := func(domain string) bool { return p.Lookup(stem + "." + domain).Allowed }
		return stem == canonical(host) ||
			!strings.Contains(stem, ".") && (p.Lookup(stem).Allowed || slices.ContainsFunc(u.domains, allowedIn))
	}
	return expected(name) || slices.ContainsFunc(u.domains, func(domain string) bool {
		stem, ok := strings.CutSuffix(name, "."+domain)
		return ok && (strings.Contains(stem, ".") || expected(stem))
	})
}
