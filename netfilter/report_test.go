package netfilter

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
)

func TestParsePacket(t *testing.T) {
	for _, want := range []Refusal{
		{To: netip.MustParseAddrPort("192.0.2.1:443")},
		{To: netip.MustParseAddrPort("[2001:db8::1]:53"), UDP: true},
	} {
		network, transport := headers(want.To, want.UDP)
		packet := slices.Concat(network, transport)
		if got, ok := parsePacket(packet); !ok || got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		for size := range len(packet) {
			if got, ok := parsePacket(packet[:size]); ok != (size >= len(network)) || got.To.Port() != 0 {
				t.Errorf("%d bytes of a packet to %s: got %+v, %t", size, want.To, got, ok)
			}
		}
	}
}

func TestParsePacketWithLongerHeaders(t *testing.T) {
	network, transport := headers(netip.MustParseAddrPort("192.0.2.1:443"), false)
	network[0]++ // one word of options
	if got, _ := parsePacket(slices.Concat(network, make([]byte, 4), transport)); got.To.Port() != 443 {
		t.Errorf("with IP options: got %+v", got)
	}
	network, transport = headers(netip.MustParseAddrPort("[2001:db8::1]:443"), false)
	network[6] = 43 // a routing header comes next
	if got, ok := parsePacket(slices.Concat(network, transport)); !ok || got.To.String() != "[2001:db8::1]:0" {
		t.Errorf("with an extension header: got %+v", got)
	}
}

func TestLossesAreChargedToTheSandboxesThatHadThem(t *testing.T) {
	table, lost := New(Config{}), map[uint64]uint64{}
	add := func(cgroup uint64, counts refusalCounts) {
		reporter := Reporter{Lost: func(count uint64) { lost[cgroup] += count }}
		table.Add(cgroup, 0, allowing(t), nil, reporter).counts = counts
	}
	add(1, refusalCounts{happened: 10, reported: 3})
	add(2, refusalCounts{happened: 4, reported: 4})
	add(3, refusalCounts{happened: 4, reported: 6}) // more arrived after the counter was read
	for _, step := range []struct{ dropped, total, unexplained uint64 }{{0, 0, 0}, {5, 5, 0}, {3, 7, 1}, {0, 7, 1}} {
		table.unexplained += step.dropped
		table.reportLosses()
		others := maps.Clone(lost)
		delete(others, 1)
		if lost[1] != step.total || len(others) > 0 || table.unexplained != step.unexplained {
			t.Fatalf("%+v: charged %v, with %d unexplained", step, lost, table.unexplained)
		}
	}
}
