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
	// patience is how long before a query is sent again, and how long a later server's "no such name"
	// waits for an earlier one, which may know names that it does not. A client gives up after 5 s.
	patience = 2 * time.Second
)

// server is a name server. One that is silent is asked last, until it is heard again.
type server struct {
	address         string
	heard           atomic.Uint64 // counts its responses
	silent, probing atomic.Bool
}

func (s *server) hear() {
	s.heard.Add(1)
	s.silent.Store(false)
}

// order returns the servers in the order to ask them. So that one which is passed over can recover,
// it gets a copy of one question at a time, for which nobody waits.
func (u *upstream) order(q question) []*server {
	first := 0
	if u.rotate {
		first = int(u.turn.Add(1) % uint32(len(u.servers)))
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
	over        bool // only ask uses it
	response    *dns.Msg
	err         error
}

// suspect takes the server for silent, unless it has responded to anything since the attempt began.
func (a *attempt) suspect() {
	if a.heard.Load() == a.heardBefore {
		a.silent.Store(true)
	}
}

// ask returns the first good response of any server.
func (u *upstream) ask(q question) (*dns.Msg, error) {
	queue := slices.Repeat(u.order(q), u.attempts)
	ended := make(chan *attempt, len(queue))
	var begun []*attempt
	var next <-chan time.Time
	begin := func() {
		if next = nil; len(begun) == len(queue) {
			return
		}
		a := &attempt{server: queue[len(begun)]}
		a.heardBefore = a.heard.Load()
		go func() {
			a.response, a.err = u.askServer(a.server, q)
			ended <- a
		}()
		if begun = append(begun, a); len(begun)%len(u.servers) == 0 {
			next = time.After(min(patience, u.timeout))
		} else {
			next = time.After(headStart)
		}
	}
	ahead := func(of *attempt) []*attempt {
		return slices.DeleteFunc(slices.Clone(begun[:slices.Index(begun, of)]), func(a *attempt) bool {
			return a.over || a.server == of.server || a.silent.Load()
		})
	}

	var best *attempt
	var failures error
	outOfPatience, waited := time.After(patience), false
	for begin(); ; {
		select {
		case <-next:
			begin()
		case <-outOfPatience:
			waited = true
		case a := <-ended:
			if a.over = true; a.err == nil {
				best, next = a, nil
			} else if a.suspect(); best == nil {
				failures = errors.Join(failures, a.err)
				begin()
			}
		}
		if best == nil {
			if !slices.ContainsFunc(begun, func(a *attempt) bool { return !a.over }) {
				return nil, failures
			}
		} else if overtaken := ahead(best); len(overtaken) == 0 || waited || best.response.Rcode == dns.RcodeSuccess {
			for _, a := range overtaken {
				a.suspect()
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
	if err == nil && (response.Rcode == dns.RcodeFormatError || response.Rcode == dns.RcodeNotImplemented) { // a server from before EDNS
		query.Extra = nil
		response, err = u.exchange(s, query)
	}
	switch {
	case err != nil:
		return nil, err
	case response.Rcode != dns.RcodeSuccess && response.Rcode != dns.RcodeNameError:
		return nil, errors.New(dns.RcodeToString[response.Rcode])
	case !response.Response || len(response.Question) != 1 || (question{plain(response.Question[0].Name), response.Question[0].Qtype}) != q:
		return nil, errors.New("the answer is to another question")
	case isReferral(response):
		return nil, errors.New("the server does not recurse")
	}
	response.AuthenticatedData = response.AuthenticatedData && u.trustAD
	return response, nil
}

// isReferral tells "ask those servers" from "no such records", which has the same code (RFC 2308, section 2.2).
func isReferral(response *dns.Msg) bool {
	return response.Rcode == dns.RcodeSuccess && !response.RecursionAvailable && !response.Authoritative && len(response.Answer) == 0 &&
		count(response.Ns, dns.TypeNS) > 0 && count(response.Ns, dns.TypeSOA) == 0
}

func (u *upstream) exchange(s *server, query *dns.Msg) (response *dns.Msg, err error) {
	if !u.useTCP {
		if response, err = u.exchangeDatagrams(s, query); err != nil {
			return nil, err
		}
		s.hear()
	}
	if u.useTCP || response.Truncated {
		if response, _, err = (&dns.Client{Net: "tcp", Timeout: u.timeout}).Exchange(query, s.address); err != nil {
			return nil, err
		}
		s.hear()
	}
	return response, nil
}

// exchangeDatagrams takes a response for truncated if it does not fit or cannot be read. Package dns
// would pass one as whole that its buffer had cut between two records.
func (u *upstream) exchangeDatagrams(s *server, query *dns.Msg) (*dns.Msg, error) {
	packet, err := query.Pack()
	if err != nil {
		return nil, err
	}
	conn, err := net.Dial("udp", s.address)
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
	for buffer := make([]byte, ednsSize+1); ; {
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
