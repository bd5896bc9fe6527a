package resolver

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	ednsSize = 1232 // fits any path without fragments
	// headStart is how long a server has before the next is asked as well.
	headStart = 500 * time.Millisecond
	// retryDelay is how long before a query is sent again, and how long a later server's "no such name"
	// waits for an earlier one, which may know names that it does not. A client gives up after 5 s.
	retryDelay = 2 * time.Second
)

// server is a name server. One that is silent is asked last, until it is heard again.
type server struct {
	address         string
	heard           atomic.Uint64 // counts its responses
	silent, probing atomic.Bool
}

func (s *server) noteResponse() {
	s.heard.Add(1)
	s.silent.Store(false)
}

// order returns the servers in the order to ask them. So that one which is passed over can recover,
// it gets a copy of one question at a time, for which nobody waits.
func (u *upstream) order(q question) []*server {
	first := 0
	if u.rotate {
		first = int(u.rotation.Add(1) % uint32(len(u.servers)))
	}
	var live, silent []*server
	for _, s := range slices.Concat(u.servers[first:], u.servers[:first]) {
		if s.silent.Load() {
			silent = append(silent, s)
		} else {
			live = append(live, s)
		}
	}
	for _, s := range silent {
		if len(live) > 0 && !s.probing.Swap(true) {
			go func() {
				defer s.probing.Store(false)
				_, _ = u.askServer(s, q) // it notes a response
			}()
		}
	}
	return append(live, silent...)
}

// attempt is one query to one server.
type attempt struct {
	*server
	heardBefore uint64
	ended       bool // only the goroutine of ask uses it
	response    *dns.Msg
	err         error
}

// markSilent takes the server for silent, unless it has responded to anything since the attempt began.
func (a *attempt) markSilent() {
	if a.heard.Load() == a.heardBefore {
		a.silent.Store(true)
	}
}

// stillAhead returns the earlier attempts, at other servers, that may yet give a better response than a.
func (a *attempt) stillAhead(begun []*attempt) []*attempt {
	return slices.DeleteFunc(slices.Clone(begun[:slices.Index(begun, a)]), func(earlier *attempt) bool {
		return earlier.ended || earlier.server == a.server || earlier.silent.Load()
	})
}

// ask returns the first good response of any server.
func (u *upstream) ask(q question) (*dns.Msg, error) {
	queue := slices.Repeat(u.order(q), u.attempts)
	results := make(chan *attempt, len(queue))
	var begun []*attempt
	var next <-chan time.Time // when to begin another attempt
	begin := func() {
		if len(begun) == len(queue) {
			next = nil
			return
		}
		a := &attempt{server: queue[len(begun)]}
		a.heardBefore = a.heard.Load()
		go func() {
			a.response, a.err = u.askServer(a.server, q)
			results <- a
		}()
		begun = append(begun, a)
		if len(begun)%len(u.servers) == 0 {
			next = time.After(min(retryDelay, u.timeout))
		} else {
			next = time.After(headStart)
		}
	}

	var best *attempt
	deadline, late := time.After(retryDelay), false
	begin()
	for {
		select {
		case <-next:
			begin()
		case <-deadline:
			late = true
		case a := <-results:
			a.ended = true
			if a.err == nil {
				best, next = a, nil
				break
			}
			a.markSilent()
			if best == nil {
				begin()
				if !slices.ContainsFunc(begun, func(a *attempt) bool { return !a.ended }) {
					return nil, a.err
				}
			}
		}
		if best == nil {
			continue
		}
		ahead := best.stillAhead(begun)
		if len(ahead) == 0 || late || best.response.Rcode == dns.RcodeSuccess {
			for _, a := range ahead {
				a.markSilent()
			}
			return best.response, nil
		}
	}
}

// askServer makes a query of its own, so that nothing but the name and the type leaves the sandbox.
// Each has a random id and a socket of its own.
func (u *upstream) askServer(s *server, q question) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(q.name+".", q.qtype).SetEdns0(ednsSize, false)
	query.AuthenticatedData = u.trustAD
	response, err := u.exchange(s, query)
	if err == nil && (response.Rcode == dns.RcodeFormatError || response.Rcode == dns.RcodeNotImplemented) {
		query.Extra = nil // the server may be older than EDNS
		response, err = u.exchange(s, query)
	}
	switch {
	case err != nil:
		return nil, err
	case response.Rcode != dns.RcodeSuccess && response.Rcode != dns.RcodeNameError:
		return nil, errors.New(dns.RcodeToString[response.Rcode])
	case !response.Response || len(response.Question) != 1 || questionOf(response) != q:
		return nil, errors.New("the answer is to another question")
	case isReferral(response):
		return nil, errors.New("the server does not recurse")
	}
	response.AuthenticatedData = response.AuthenticatedData && u.trustAD
	return response, nil
}

// isReferral tells "ask those servers" from "no such records", which has the same code (RFC 2308, section 2.2).
func isReferral(response *dns.Msg) bool {
	return response.Rcode == dns.RcodeSuccess && !response.RecursionAvailable && !response.Authoritative &&
		len(response.Answer) == 0 && countType(response.Ns, dns.TypeNS) > 0 && countType(response.Ns, dns.TypeSOA) == 0
}

func (u *upstream) exchange(s *server, query *dns.Msg) (response *dns.Msg, err error) {
	if !u.useTCP {
		if response, err = u.exchangeDatagrams(s, query); err != nil {
			return nil, err
		}
		s.noteResponse()
	}
	if u.useTCP || response.Truncated {
		if response, err = u.exchangeOverTCP(s, query); err != nil {
			return nil, err
		}
		s.noteResponse()
	}
	return response, nil
}

func (u *upstream) dial(network string, s *server) (conn net.Conn, err error) {
	err = u.from.OnNetwork(func() (err error) {
		conn, err = net.DialTimeout(network, s.address, u.timeout)
		return err
	})
	return conn, err
}

func (u *upstream) exchangeOverTCP(s *server, query *dns.Msg) (*dns.Msg, error) {
	conn, err := u.dial("tcp", s)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Net: "tcp", Timeout: u.timeout}
	response, _, err := client.ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return response, err
}

// exchangeDatagrams takes a response for truncated if it does not fit or cannot be read. Package dns
// would pass one as whole that its buffer had cut between two records.
func (u *upstream) exchangeDatagrams(s *server, query *dns.Msg) (*dns.Msg, error) {
	packet, err := query.Pack()
	if err != nil {
		return nil, err
	}
	conn, err := u.dial("udp", s)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.Write(packet); err != nil {
		return nil, err
	}
	if err := conn.SetReadDeadline(time.Now().Add(u.timeout)); err != nil {
		return nil, err
	}
	buffer := make([]byte, ednsSize+1)
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return nil, err
		}
		if n >= headerSize && binary.BigEndian.Uint16(buffer) == query.Id {
			response := new(dns.Msg)
			if n > ednsSize || response.Unpack(buffer[:n]) != nil {
				response.Truncated = true
			}
			return response, nil
		}
	}
}
