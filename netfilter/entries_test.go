package netfilter

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/nftables/expr"

	"github.com/agentd/agentd/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// allowing returns a policy that allows these hosts, as --allow-host does.
func allowing(t *testing.T, hosts ...string) *policy.Policy {
	t.Helper()
	rules, err := policy.Parse(&policy.Spec{AllowHost: hosts}, nil)
	must(t, err)
	rules, _, err = rules.Bind(policy.Site{Workspace: "/work", Home: "/home/dev"})
	must(t, err)
	p, err := policy.Compile(rules)
	must(t, err)
	return p
}

func describe(all entries) (lines []string) {
	for e := range all {
		lines = append(lines, fmt.Sprint(e.shape, " ", netip.AddrPortFrom(e.addr, e.port), " ", e.udp))
	}
	slices.Sort(lines)
	return lines
}

func TestBlocksCoverARangeExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ranges := []policy.Ports{{High: 65535}, {Low: 1, High: 65534}, {}, {Low: 65535, High: 65535}}
	for range 500 {
		a, b := uint16(random.Uint32()), uint16(random.Uint32())
		ranges = append(ranges, policy.Ports{Low: min(a, b), High: max(a, b)})
	}
	for _, r := range ranges {
		blocks := openEntries(netip.MustParseAddr("192.0.2.1"), []policy.Ports{r}).without(nil)
		slices.SortFunc(blocks, func(a, b entry) int { return int(a.port) - int(b.port) })
		next := int(r.Low)
		for _, e := range blocks {
			size := 1 << (16 - e.portBits)
			if int(e.port) != next || next%size != 0 {
				t.Fatalf("%+v: after port %d comes %+v", r, next-1, e)
			}
			next += size
		}
		if next != int(r.High)+1 || len(blocks) > 30 {
			t.Fatalf("%+v: %d blocks end at port %d", r, len(blocks), next-1)
		}
	}
}

func TestEntriesOfAPolicy(t *testing.T) {
	p := allowing(t, "192.0.2.0/24:443", "[2001:db8::1]:22", "127.0.0.1:80", "a.test")
	mapped := netip.MustParseAddr("::ffff:198.51.100.7")
	all, byAddr := entriesOf(p, map[netip.Addr][]policy.Ports{mapped: {{UDP: true, Low: 8, High: 12}}})
	open := []string{"opened_ip_32_14 198.51.100.7:8 true", "opened_ip_32_16 198.51.100.7:12 true"}
	// Neither loopback nor a name has an entry.
	want := append([]string{
		"allowed_ip6_128_16 [2001:db8::1]:22 false", "allowed_ip_24_16 192.0.2.0:443 false",
	}, open...)
	if got := describe(all); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := describe(byAddr[mapped]); !slices.Equal(got, open) {
		t.Errorf("open: got %q, want %q", got, open)
	}
}

func TestDenialsAreSearchedBeforeAllowances(t *testing.T) {
	shapes := []shape{{list: opened}, {list: allowed}, {list: denied, ipv6: true}, {list: denied}, {list: peers}}
	slices.SortFunc(shapes, shape.compare)
	const want = "[peers_ip_0_0 denied_ip6_0_0 denied_ip_0_0 allowed_ip_0_0 opened_ip_0_0]"
	if got := fmt.Sprint(shapes); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// headers returns the start of a packet.
func headers(to netip.AddrPort, udp bool) (network, transport []byte) {
	transport = []byte{0xff, 0xff, byte(to.Port() >> 8), byte(to.Port())}
	if to.Addr().Is4() {
		return append([]byte{0: 0x45, 9: protocolOf(udp), 15: 0}, to.Addr().AsSlice()...), transport
	}
	return append([]byte{0: 0x60, 6: protocolOf(udp), 23: 0}, to.Addr().AsSlice()...), transport
}

// evaluate runs a rule on a packet as the kernel would, with e alone in its set. It returns the verdict, if any.
func evaluate(t *testing.T, e entry, cgroup uint64, to netip.AddrPort, udp bool) *expr.Verdict {
	const level, owner = 3, 77
	var registers [64]byte
	at := func(register uint32) []byte { return registers[4*(register-word):] }
	store := func(register uint32, data ...byte) {
		copy(at(register), append(slices.Clone(data), make([]byte, -len(data)&3)...))
	}
	network, transport := headers(to, udp)
	payloads := map[expr.PayloadBase][]byte{
		expr.PayloadBaseNetworkHeader: network, expr.PayloadBaseTransportHeader: transport,
	}
	families := map[byte]byte{4: 2, 6: 10}
	metas := map[expr.MetaKey]byte{expr.MetaKeyNFPROTO: families[network[0]>>4], expr.MetaKeyL4PROTO: protocolOf(udp)}
	for _, step := range e.rule(level) {
		matches := true
		switch x := step.(type) {
		case *expr.Meta:
			store(x.Register, metas[x.Key])
		case *expr.Socket:
			store(x.Register, cgroupKey(cgroup)...)
			matches = x.Level == level
		case *expr.Payload:
			store(x.DestRegister, payloads[x.Base][x.Offset:][:x.Len]...)
		case *expr.Bitwise:
			for i, b := range x.Mask {
				at(x.DestRegister)[i] = at(x.SourceRegister)[i] & b
			}
		case *expr.Cmp:
			matches = bytes.HasPrefix(at(x.Register), x.Data)
		case *expr.Lookup:
			matches = x.SetName == e.String() && bytes.HasPrefix(at(x.SourceRegister), e.key(owner))
		case *expr.Verdict:
			return x
		default:
			t.Fatalf("cannot evaluate %T", step)
		}
		if !matches {
			break
		}
	}
	return nil
}

func TestARuleFindsExactlyThePacketsOfItsEntry(t *testing.T) {
	four := entry{shape{allowed, false, 20, 12}, netip.MustParseAddr("10.1.16.0"), false, 8000}
	six := entry{shape{denied, true, 128, 0}, netip.MustParseAddr("2001:db8::1"), true, 0}
	for _, row := range []struct {
		entry     entry
		cgroup    uint64
		to        string
		udp, want bool
	}{
		{four, 77, "10.1.16.0:8000", false, true},
		{four, 77, "10.1.31.255:8015", false, true},
		{four, 77, "10.1.32.0:8000", false, false},
		{four, 77, "10.1.16.0:8016", false, false},
		{four, 77, "10.1.16.0:8000", true, false},
		{four, 78, "10.1.16.0:8000", false, false},
		{four, 77, "[::ffff:10.1.16.0]:8000", false, false},
		{six, 77, "[2001:db8::1]:65535", true, true},
		{six, 77, "[2001:db8::2]:1", true, false},
		{six, 77, "[2001:db8::1]:1", false, false},
	} {
		verdict := evaluate(t, row.entry, row.cgroup, netip.MustParseAddrPort(row.to), row.udp)
		if (verdict != nil) != row.want || verdict != nil && (verdict.Chain == "refuse") != (row.entry.list == denied) {
			t.Errorf("%+v: got %+v", row, verdict)
		}
	}
}
