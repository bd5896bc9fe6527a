package resolver

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

// zone answers with the records given for a name. One that is not there cannot be asked for.
func zone(t *testing.T, responses map[string][]string) func(question) (*dns.Msg, error) {
	return func(q question) (*dns.Msg, error) {
		lines, ok := responses[q.name]
		if !ok {
			return nil, errors.New("no response")
		}
		response := new(dns.Msg)
		for _, line := range lines {
			if line == "NXDOMAIN" {
				response.Rcode = dns.RcodeNameError
			} else if rr, err := dns.NewRR(line); err != nil {
				t.Error(err)
			} else if rr.Header().Rrtype == dns.TypeSOA {
				response.Ns = append(response.Ns, rr)
			} else {
				response.Answer = append(response.Answer, rr)
			}
		}
		return response, nil
	}
}

func describe(rcode int, records []dns.RR) string {
	words := []string{dns.RcodeToString[rcode]}
	for _, rr := range records {
		words = append(words, dns.Field(rr, 1))
	}
	return strings.Join(words, " ")
}

func TestChains(t *testing.T) {
	type responses = map[string][]string
	const soa = ". 600 SOA ns. root. 1 1 1 1 "
	for name, row := range map[string]struct {
		responses
		want string
	}{
		"out of order, with a stowaway": {
			responses{"a": {"c. 60 A 192.0.2.1", "B. 9 CNAME c.", "x. 1 A 192.0.2.2", "a. 60 CNAME b."}},
			"NOERROR b. c. 192.0.2.1 9s",
		},
		"an address beside an alias": {
			responses{"a": {"a. 60 A 192.0.2.2", "a. 60 CNAME b.", "b. 60 A 192.0.2.1"}},
			"NOERROR b. 192.0.2.1 1m0s",
		},
		"unfinished": {
			responses{"a": {"a. 60 CNAME b."}, "b": {"b. 7 CNAME c."}, "c": {"c. 60 A 192.0.2.1"}},
			"NOERROR b. c. 192.0.2.1 7s",
		},
		"unfinished, with its own SOA": {
			responses{"a": {"a. 60 CNAME b.", "a" + soa + "1"}, "b": {"b. 60 A 192.0.2.1"}},
			"NOERROR b. 192.0.2.1 1m0s",
		},
		"finished, without addresses": {
			responses{"a": {"a. 60 CNAME b.", "b" + soa + "8"}},
			"NOERROR b. 8s",
		},
		"dangling": {
			responses{"a": {"a. 60 CNAME b."}, "b": {"NXDOMAIN", soa + "900"}},
			"NXDOMAIN b. 30s",
		},
		"broken off":             {responses{"a": {"a. 60 CNAME b."}}, "SERVFAIL 0s"},
		"a loop":                 {responses{"a": {"a. 60 CNAME b."}, "b": {"b. 60 CNAME a."}}, "SERVFAIL 0s"},
		"no name, and no SOA":    {responses{"a": {"NXDOMAIN", "a. 60 A 192.0.2.1"}}, "NXDOMAIN 0s"},
		"no records, and no SOA": {responses{"a": {}}, "NOERROR 5s"},
		"a TTL of a week":        {responses{"a": {"a. 604800 A 192.0.2.1"}}, "NOERROR 192.0.2.1 1h0m0s"},
		"a TTL with its sign set": {
			responses{"a": {"a. 4294967295 A 192.0.2.1"}},
			"NOERROR 192.0.2.1 0s",
		},
	} {
		a := resolve(question{"a", dns.TypeA}, zone(t, row.responses))
		if got := fmt.Sprint(describe(a.rcode, a.records), " ", a.ttl); got != row.want {
			t.Errorf("%s: %s, want %s", name, got, row.want)
		}
	}
}

func TestCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c cache
		source, asked := &upstream{}, 0
		get := func(name string) *lookup {
			q := question{name, dns.TypeA}
			return c.get(q, source, func() *answer {
				asked++
				time.Sleep(time.Millisecond)
				return resolve(q, zone(t, map[string][]string{name: {name + ". 60 A 192.0.2.1"}}))
			})
		}
		expect := func(why string, queries int, ttl uint32) {
			t.Helper()
			a := get("a").wait()
			if got := a.aged(a.records)[0].Header().Ttl; asked != queries || got != ttl {
				t.Errorf("%s: %d queries and a TTL of %d, want %d and %d", why, asked, got, queries, ttl)
			}
		}
		get("a")
		expect("joined", 1, 60)
		time.Sleep(59 * time.Second)
		expect("cached", 1, 1)
		time.Sleep(time.Second)
		expect("expired", 2, 60)
		source = &upstream{}
		expect("other servers", 3, 60)

		for i := range 5000 {
			get(fmt.Sprint(i)).wait()
			get("a").wait()
		}
		expect("in use all along", 5003, 55)
		if c.size > maxCached || len(c.lookups) != c.order.Len() || c.lookups[question{"0", dns.TypeA}] != nil {
			t.Errorf("%d bytes in %d lookups, of which %d are listed", c.size, len(c.lookups), c.order.Len())
		}
	})
}

// ask answers from the cache, which it fills with records first.
func (f *fixture) ask(query *dns.Msg, udp bool, records ...string) *dns.Msg {
	f.Helper()
	q := questionOf(query)
	f.cache.flush()
	server := zone(f.T, map[string][]string{q.name: records})
	f.cache.get(q, f.settings.nameServers(), func() *answer { return resolve(q, server) }).wait()
	packet, err := query.Pack()
	f.must(err)
	reply := new(dns.Msg)
	f.must(reply.Unpack(asker{Client: f.Client}.begin(packet, udp).finish()))
	return reply
}

func TestAddressesOutOfReach(t *testing.T) {
	f := newFixture(t, "*.wild.test:1", "exact.test:2")
	for name, want := range map[string]string{
		"a.wild.test.": "NOERROR cdn. 192.0.2.1", "exact.test.": "NOERROR cdn. 10.0.0.1 127.0.0.1 192.0.2.1",
	} {
		reply := f.ask(new(dns.Msg).SetQuestion(name, dns.TypeA), true, name+" 60 CNAME cdn.",
			"cdn. 60 A 169.254.169.254", "cdn. 60 A 0.0.0.0", "cdn. 60 A 10.0.0.1",
			"cdn. 60 A 127.0.0.1", "cdn. 60 A 192.0.2.1")
		if got := describe(reply.Rcode, reply.Answer); got != want {
			t.Errorf("%s: %s, want %s", name, got, want)
		}
	}
	const name = "b.wild.test."
	reply := f.ask(new(dns.Msg).SetQuestion(name, dns.TypeAAAA), true,
		name+" 60 AAAA fe80::1", name+" 60 AAAA fd00::1",
		name+" 60 AAAA ::ffff:169.254.169.254", name+" 60 AAAA 64:ff9b::a00:1")
	if last := f.events[len(f.events)-1]; len(reply.Answer) > 0 || last.Target != canonical(name) || last.Quiet {
		t.Errorf("the answer is %v, and the event %+v", reply.Answer, last)
	}
	f.expect("10.0.0.1:2", "127.0.0.1:2", "192.0.2.1:1", "192.0.2.1:2")
}

func TestAnAddressThatCannotBeOpenedIsNotGiven(t *testing.T) {
	f := newFixture(t, "a.test")
	f.gate.broken = errors.New("the map is full")
	reply := f.ask(new(dns.Msg).SetQuestion("a.test.", dns.TypeA), true, "a.test. 60 A 192.0.2.1")
	if describe(reply.Rcode, reply.Answer) != "SERVFAIL" {
		t.Error(reply)
	}
}

func TestReplySizes(t *testing.T) {
	f := newFixture(t, "a.test")
	var records []string
	for i := range 100 {
		records = append(records, fmt.Sprint("a.test. 60 A 192.0.2.", i))
	}
	for _, row := range []struct {
		udp  bool
		edns uint16
		cut  bool
	}{
		{true, 0, true}, {true, 1, true}, {true, 1232, true}, {true, 4096, false},
		{false, 0, false}, {false, 512, false},
	} {
		query := new(dns.Msg).SetQuestion("a.test.", dns.TypeA)
		if row.edns > 0 {
			query.SetEdns0(row.edns, false)
		}
		reply := f.ask(query, row.udp, records...)
		reply.Compress = true
		if reply.Truncated != row.cut || row.cut == (len(reply.Answer) == len(records)) ||
			(reply.IsEdns0() != nil) != (row.edns > 0) || row.cut && reply.Len() > max(int(row.edns), dns.MinMsgSize) {
			t.Errorf("%+v: %d bytes, %d records, truncated %t", row, reply.Len(), len(reply.Answer), reply.Truncated)
		}
	}
	query := new(dns.Msg).SetQuestion("a.test.", dns.TypeA).SetEdns0(1232, false)
	query.IsEdns0().SetVersion(1)
	if reply := f.ask(query, true, records...); reply.Rcode != dns.RcodeBadVers {
		t.Errorf("a later EDNS got %v", reply)
	}
	query = new(dns.Msg).SetQuestion("a.test.", dns.TypeA).SetEdns0(1232, false).SetEdns0(512, false)
	if reply := f.ask(query, true, records...); reply.Rcode != dns.RcodeFormatError || reply.IsEdns0() == nil {
		t.Errorf("two OPT records got %v", reply)
	}
}

func TestResolvConf(t *testing.T) {
	for text, want := range map[string]string{
		"": "127.0.0.1:53 5s 2 1 false false",
		"nameserver nonsense\n;nameserver 192.0.2.9\nnameserver 2001:db8::1 # one\n" +
			"options timeout:0 attempts:9\noptions ndots:5 rotate use-vc other": "[2001:db8::1]:53 1s 5 5 true true",
		"nameserver 192.0.2.1\nnameserver 192.0.2.2\nnameserver 192.0.2.3\n" +
			"nameserver 192.0.2.4\noptions timeout:99": "192.0.2.3:53 30s 2 1 false false",
	} {
		u := parseUpstream([]byte(text))
		got := fmt.Sprint(u.servers[len(u.servers)-1].address, " ", u.timeout, u.attempts, u.ndots, u.rotate, u.useTCP)
		if got != want {
			t.Errorf("%q: %s, want %s", text, got, want)
		}
	}
}

func TestGuesses(t *testing.T) {
	u := parseUpstream([]byte("domain old.test\nsearch One.test. two.test ."))
	p := allowing(t, "db.two.test", "cache", "*.two.test:1")
	for name, want := range map[string]bool{
		"example.com.one.test": true, "db.one.test": true, "db": true, "cache.one.test": true,
		"example.com": false, "db.old.test": false,
	} {
		if u.isGuess(name, p) != want {
			t.Errorf("%s is a guess: %t", name, !want)
		}
	}
}

// FuzzQueries allows no name, so that no query is forwarded.
func FuzzQueries(f *testing.F) {
	query, _ := new(dns.Msg).SetQuestion("a.test.", dns.TypeA).SetEdns0(1232, true).Pack()
	for size := range len(query) + 1 {
		f.Add(query[:size])
	}
	var fixed *fixture
	f.Fuzz(func(t *testing.T, packet []byte) {
		if fixed == nil {
			fixed = newFixture(t)
		}
		fixed.events = nil
		if x := (asker{Client: fixed.Client}).begin(packet, true); x != nil {
			reply := new(dns.Msg)
			if err := reply.Unpack(x.finish()); err != nil || reply.Rcode == dns.RcodeSuccess || len(reply.Answer) > 0 {
				t.Error(err, reply)
			}
		}
	})
}

// FuzzAnswers gives each input as the server's response to every question. No query is sent.
func FuzzAnswers(f *testing.F) {
	const name = "a.wild.test"
	for _, records := range [][]string{
		{name + ". 60 CNAME b.", "b. 60 A 192.0.2.1", "b. 60 A 10.0.0.1", "c. 60 A 192.0.2.2"},
		{name + ". 60 AAAA 2001:db8::1", name + ". 60 AAAA ::ffff:10.0.0.1", "test. 60 SOA ns. root. 1 1 1 1 1"},
	} {
		response, _ := zone(nil, map[string][]string{name: records})(question{name, dns.TypeA})
		packet, _ := response.Pack()
		f.Add(packet, false)
		f.Add(packet, true)
	}
	var fixed *fixture
	f.Fuzz(func(t *testing.T, packet []byte, six bool) {
		response, reply := new(dns.Msg), new(dns.Msg)
		if response.Unpack(packet) != nil {
			return
		}
		if fixed == nil {
			fixed = newFixture(t, "*.wild.test")
		}
		p := fixed.policy.Load()
		fixed.T, fixed.events = t, nil
		clear(fixed.gate.open)
		fixed.start(p)
		defer fixed.Close(false)
		q := question{name, dns.TypeA}
		if six {
			q.qtype = dns.TypeAAAA
		}
		found := resolve(q, func(question) (*dns.Msg, error) { return response, nil })
		x := pendingReply{asker: asker{Client: fixed.Client}, reply: new(dns.Msg), size: dns.MaxMsgSize}
		x.lookup = answered(q, found)
		fixed.must(reply.Unpack(x.finish()))
		for _, rr := range reply.Answer {
			if addr, ok := addressOf(rr); ok && fixed.gate.open[addr.Unmap()] == nil {
				t.Errorf("%v was given, but not opened", addr)
			}
		}
		for addr := range fixed.gate.open {
			if !addr.IsGlobalUnicast() || addr.Unmap().IsPrivate() {
				t.Errorf("%v was opened", addr)
			}
		}
	})
}
