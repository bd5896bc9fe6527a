package resolver

import (
	"math"
	"slices"
	"time"

	"github.com/miekg/dns"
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
