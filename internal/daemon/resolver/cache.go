package resolver

import (
	"container/list"
	"log/slog"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxCached bounds a sandbox's cache, in bytes of records and their overhead.
	maxCached                      = 1 << 20
	recordOverhead, answerOverhead = 96, 384
)

type question struct {
	name  string
	qtype uint16
}

func questionOf(m *dns.Msg) question {
	return question{canonical(m.Question[0].Name), m.Question[0].Qtype}
}

// header starts a record about the question's name.
func (q question) header(rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: q.name + ".", Rrtype: rrtype, Class: dns.ClassINET}
}

// answer is what is known of a question. It never changes.
type answer struct {
	rcode              int
	records, authority []dns.RR
	authentic          bool
	received           time.Time
	ttl                time.Duration
}

var serverFailure = &answer{rcode: dns.RcodeServerFailure}

// age goes by both clocks: one stands still while the machine sleeps, and the other can be set back.
func (a *answer) age() time.Duration {
	return max(time.Since(a.received), time.Since(a.received.Round(0)))
}

// aged returns copies of records, with the time that is left to the answer.
func (a *answer) aged(records []dns.RR) []dns.RR {
	left := uint32(max(0, a.ttl-a.age().Truncate(time.Second)) / time.Second)
	copies := make([]dns.RR, len(records))
	for i, rr := range records {
		copies[i] = dns.Copy(rr)
		copies[i].Header().Ttl = left
	}
	return copies
}

func (a *answer) size() int {
	size := answerOverhead
	for _, section := range [][]dns.RR{a.records, a.authority} {
		for _, rr := range section {
			size += dns.Len(rr) + recordOverhead
		}
	}
	return size
}

// lookup is a question that has been answered, or will be.
type lookup struct {
	question
	done   chan struct{}
	answer *answer
	place  *list.Element // once it is cached
}

func answered(q question, a *answer) *lookup {
	l := &lookup{question: q, done: make(chan struct{}), answer: a}
	close(l.done)
	return l
}

func (l *lookup) ready() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

func (l *lookup) wait() *answer {
	<-l.done
	return l.answer
}

// cache holds one sandbox's lookups. If sandboxes shared one, each could tell from a TTL what the
// others had asked, and push their answers out.
type cache struct {
	mu       sync.Mutex
	source   *upstream // the resolv.conf that the answers came by
	lookups  map[question]*lookup
	order    list.List // of those that are answered, least recently used first
	size     int
	underWay int
}

// lookup answers from /etc/hosts or the cache, joins a lookup that is under way, or starts one.
func (c *Client) lookup(q question) *lookup {
	if err := c.FollowHosts(); err != nil {
		slog.Error("cannot open the addresses in /etc/hosts", "error", err)
	}
	if a := c.hosts.Load().answer(q); a != nil {
		return answered(q, a)
	}
	u := c.settings.nameServers()
	return c.cache.get(q, u, func() *answer {
		// After the timeout the client has given up, so a slot would be of no use.
		select {
		case c.asking <- struct{}{}:
			defer c.asking.release()
			return u.search(q, c.policy.Load())
		case <-time.After(u.timeout):
			return serverFailure
		}
	})
}

func (c *cache) get(q question, source *upstream, resolve func() *answer) *lookup {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.source != source {
		c.source = source
		c.lookups, c.size = map[question]*lookup{}, 0
		c.order.Init()
	}
	switch l := c.lookups[q]; {
	case l == nil:
	case l.place == nil: // under way
		return l
	case l.answer.age() < l.answer.ttl:
		c.order.MoveToBack(l.place)
		return l
	default:
		c.drop(l)
	}
	if c.underWay == maxWaiting {
		return answered(q, serverFailure)
	}
	l := &lookup{question: q, done: make(chan struct{})}
	c.lookups[q] = l
	c.underWay++
	go func() { c.complete(l, resolve()) }()
	return l
}

func (c *cache) complete(l *lookup, a *answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.answer = a
	close(l.done)
	c.underWay--
	switch {
	case c.lookups[l.question] != l: // flushed meanwhile
	case a.ttl == 0:
		delete(c.lookups, l.question)
	default:
		l.place = c.order.PushBack(l)
		c.size += a.size()
		for c.size > maxCached {
			c.drop(c.order.Front().Value.(*lookup))
		}
	}
}

func (c *cache) drop(l *lookup) {
	delete(c.lookups, l.question)
	c.order.Remove(l.place)
	c.size -= l.answer.size()
}

// flush empties the cache before its next use.
func (c *cache) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.source = nil
}
