package resolver

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// canonical spells a name as policies do.
func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// asker is the sandbox and the process that a query came from.
type asker struct {
	*Client
	bpf.Sender
}

// pendingReply is a query that has been judged, and may wait for a lookup.
type pendingReply struct {
	asker
	reply  *dns.Msg
	size   int     // the most that the client takes
	lookup *lookup // nil if the reply needs none
}

// begin judges a query, and starts its lookup without waiting. It returns nil for what is no query.
func (a asker) begin(packet []byte, udp bool) *pendingReply {
	const responseBit = 0x80
	if len(packet) < headerSize || packet[2]&responseBit != 0 {
		return nil
	}
	x := &pendingReply{asker: a, reply: new(dns.Msg), size: dns.MaxMsgSize}
	query := new(dns.Msg)
	if err := query.Unpack(packet); err != nil || len(query.Question) != 1 {
		x.reply.MsgHdr = dns.MsgHdr{Id: binary.BigEndian.Uint16(packet), Response: true, Rcode: dns.RcodeFormatError}
		return x
	}
	x.reply.SetReply(query).RecursionAvailable = true
	x.reply.AuthenticatedData = query.AuthenticatedData // it asks to be told
	options := query.IsEdns0()
	if udp {
		x.size = dns.MinMsgSize
	}
	if options != nil {
		x.reply.SetEdns0(ednsSize, false)
		x.size = max(x.size, min(int(options.UDPSize()), dns.DefaultMsgSize))
	}
	q := questionOf(query)
	p := a.policy.Load()
	d := p.Lookup(q.name)
	if !d.Allowed || d.Waived {
		a.recordRefusal(q.name, d, q.qtype == dns.TypePTR || a.settings.nameServers().isGuess(q.name, p))
	}
	switch {
	case countType(query.Extra, dns.TypeOPT) > 1:
		x.reply.Rcode = dns.RcodeFormatError
	case options != nil && options.Version() != 0:
		x.reply.Rcode = dns.RcodeBadVers
	case !d.Allowed:
		// Not REFUSED: a client would ask its other servers, and give up on its search list.
		x.reply.Rcode = dns.RcodeNameError
	case query.Opcode != dns.OpcodeQuery, query.Question[0].Qclass != dns.ClassINET,
		q.qtype == dns.TypeANY, q.qtype == dns.TypeAXFR, q.qtype == dns.TypeIXFR:
		x.reply.Rcode = dns.RcodeNotImplemented
	case q.qtype == dns.TypeHTTPS, q.qtype == dns.TypeSVCB:
		// These carry addresses of their own, and keys that would hide the server's name.
	default:
		x.lookup = a.lookup(q)
	}
	return x
}

func (x *pendingReply) ready() bool { return x.lookup == nil || x.lookup.ready() }

// finish waits for the lookup, opens its addresses, and returns the reply. Once the client is closed there
// may be none: a failure would end a lookup that the next daemon can answer.
func (x *pendingReply) finish() []byte {
	authentic := false
	if x.lookup != nil {
		name, found := x.lookup.name, x.lookup.wait()
		records, refused, err := x.openAddresses(name, found)
		if errors.Is(err, errClosed) {
			return nil
		}
		if refused.Rule != nil {
			x.recordRefusal(name, refused, slices.ContainsFunc(records, isAddress))
		}
		if err == nil {
			x.reply.Rcode = found.rcode
			x.reply.Answer, x.reply.Ns = records, found.aged(found.authority)
			authentic = found.authentic && refused.Rule == nil
		} else {
			x.reply.Rcode = dns.RcodeServerFailure
			slog.Error("cannot open an address, so its lookup fails", "name", name, "error", err)
		}
		if refused.Rule == nil || slices.ContainsFunc(records, isAddress) {
			x.recordAnswer()
		}
	}
	x.reply.AuthenticatedData = x.reply.AuthenticatedData && authentic
	x.reply.Truncate(x.size)
	packet, err := x.reply.Pack()
	if err == nil && x.lookup != nil {
		err = new(dns.Msg).Unpack(packet)
	}
	if err != nil { // package dns can read some records that it cannot write again correctly
		failure := dns.Msg{MsgHdr: dns.MsgHdr{Id: x.reply.Id, Response: true, Rcode: dns.RcodeServerFailure}}
		packet, _ = failure.Pack()
	}
	return packet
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

// openAddresses opens the addresses in an answer, and returns its records without those that stay closed.
// It is done for every reply, cached or not, so the policy of the moment decides.
func (c *Client) openAddresses(name string, found *answer) (kept []dns.RR, refused policy.Decision, err error) {
	for _, rr := range found.aged(found.records) {
		if addr, ok := addressOf(rr); ok {
			d, err := c.admit(name, addr, time.Duration(rr.Header().Ttl)*time.Second)
			if err != nil {
				return nil, refused, err
			}
			if !d.Allowed {
				refused = d
				continue
			}
		}
		kept = append(kept, rr)
	}
	return kept, refused, nil
}

func (a asker) recordRefusal(name string, d policy.Decision, quiet bool) {
	facts := audit.Decided(audit.DNS, "lookup", name, d)
	facts.Quiet = facts.Quiet || quiet
	a.recordLookup(facts)
}

func (a asker) recordLookup(facts audit.Facts) {
	facts.Layer = "resolver"
	facts.Process = audit.Actor{PID: a.PID, PPID: a.PPID}
	facts.Process.Exe, _ = os.Readlink(proc.Path(a.PID, "exe")) // it is waiting for the answer
	a.record(facts)
}
