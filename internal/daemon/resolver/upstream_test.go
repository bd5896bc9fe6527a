package resolver

import (
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const noResponse = -1

// serve starts a name server on loopback that gives every query the same code.
func serve(t *testing.T, rcode int, delay time.Duration) *server {
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	handle := func(w dns.ResponseWriter, query *dns.Msg) {
		if rcode != noResponse {
			time.Sleep(delay)
			_ = w.WriteMsg(new(dns.Msg).SetRcode(query, rcode)) // the client may have gone
		}
	}
	go func() { _ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(handle)) }() // until conn is closed
	return &server{address: conn.LocalAddr().String()}
}

func TestWhichServerIsBelieved(t *testing.T) {
	const slow = headStart + 100*time.Millisecond
	for name, row := range map[string]struct {
		first        int
		delay        time.Duration
		second, want int
		passedOver   bool
	}{
		"the first that answers":     {dns.RcodeNameError, 0, dns.RcodeSuccess, dns.RcodeNameError, false},
		"the next after a refusal":   {dns.RcodeRefused, 0, dns.RcodeSuccess, dns.RcodeSuccess, false},
		"the next after silence":     {noResponse, 0, dns.RcodeSuccess, dns.RcodeSuccess, true},
		"a slow one that knows more": {dns.RcodeSuccess, slow, dns.RcodeNameError, dns.RcodeSuccess, false},
		"none":                       {dns.RcodeRefused, 0, dns.RcodeServerFailure, noResponse, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := serve(t, row.first, row.delay)
			u := &upstream{servers: []*server{first, serve(t, row.second, 0)}, attempts: 2, timeout: 5 * time.Second}
			got := noResponse
			if response, err := u.ask(question{"a.test", dns.TypeA}); err == nil {
				got = response.Rcode
			}
			if got != row.want || first.silent.Load() != row.passedOver {
				t.Errorf("got the code %d, and the first is passed over: %t", got, first.silent.Load())
			}
		})
	}
}
