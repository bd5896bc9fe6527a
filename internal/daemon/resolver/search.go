package resolver

import (
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/policy"
)

const (
	maxAliases = 16
	maxTTL     = time.Hour
	// Whoever has just made a name should not wait long for it.
	maxNegativeTTL = 30 * time.Second
	// bareTTL is for "no records of that type" without an SOA record, which is how small forwarders
	// answer the AAAA half of most lookups.
	bareTTL = 5 * time.Second
)

func seconds(ttl uint32) time.Duration {
	if ttl > math.MaxInt32 { // RFC 2181, section 8
		return 0
	}
	return time.Duration(ttl) * time.Second
}

// resolve returns a name's chain of aliases, in order, and the records at its end. Nothing else
// that a server sends is kept.
func resolve(q question, ask func(question) (*dns.Msg, error)) *answer {
	a := &answer{ttl: maxTTL, authentic: true}
	keep := func(rr dns.RR) {
		a.records = append(a.records, rr)
		a.ttl = min(a.ttl, seconds(rr.Header().Ttl))
	}
	for {
		response, err := ask(q)
		if err != nil {
			return serverFailure
		}
		if a.received.IsZero() {
			a.received = time.Now()
		}
		a.rcode = response.Rcode
		a.authentic = a.authentic && response.AuthenticatedData
		asked := q.name
		for q.qtype != dns.TypeCNAME {
			aliases := recordsFor(question{q.name, dns.TypeCNAME}, response)
			if len(aliases) == 0 {
				break
			}
			alias, ok := aliases[0].(*dns.CNAME)
			if !ok || len(a.records) == maxAliases {
				return serverFailure
			}
			keep(alias)
			q.name = canonical(alias.Target)
		}
		if records := recordsFor(q, response); len(records) > 0 && a.rcode == dns.RcodeSuccess {
			for _, rr := range records {
				keep(rr)
			}
			return a
		}
		// Only the SOA record of the last name's own zone says that the server went to the chain's end.
		for _, rr := range response.Ns {
			if soa, ok := rr.(*dns.SOA); ok && dns.IsSubDomain(soa.Hdr.Name, q.name+".") {
				a.authority = []dns.RR{soa}
				a.ttl = min(a.ttl, maxNegativeTTL, seconds(soa.Hdr.Ttl), seconds(soa.Minttl))
				return a
			}
		}
		if a.rcode == dns.RcodeNameError {
			a.ttl = 0
			return a
		}
		if q.name == asked {
			a.ttl = min(a.ttl, bareTTL)
			return a
		}
	}
}

func recordsFor(q question, response *dns.Msg) []dns.RR {
	return slices.DeleteFunc(slices.Clone(response.Answer), func(rr dns.RR) bool {
		h := rr.Header()
		return h.Rrtype != q.qtype || h.Class != dns.ClassINET || canonical(h.Name) != q.name
	})
}

func countType(records []dns.RR, rrtype uint16) (n int) {
	for _, rr := range records {
		if rr.Header().Rrtype == rrtype {
			n++
		}
	}
	return n
}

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
