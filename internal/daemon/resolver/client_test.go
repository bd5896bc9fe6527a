package resolver

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// testGate is only a table. These tests send no packet.
type testGate struct {
	open   map[netip.Addr][]policy.Ports
	broken error
}

func (g *testGate) Open(addr netip.Addr, ports []policy.Ports) error {
	for _, p := range ports {
		if g.broken == nil && !slices.Contains(g.open[addr], p) {
			g.open[addr] = append(g.open[addr], p)
		}
	}
	return g.broken
}

func (g *testGate) Close(addr netip.Addr) error {
	if g.broken == nil {
		delete(g.open, addr)
	}
	return g.broken
}

type fixture struct {
	*testing.T
	*Client
	gate   *testGate
	dir    string
	events []audit.Facts
}

func allowing(t *testing.T, hosts ...string) *policy.Policy {
	t.Helper()
	rules, err := policy.Parse(&policy.Spec{AllowHost: hosts}, nil)
	if err == nil {
		rules, _, err = rules.Bind(policy.Site{Workspace: "/work", Home: "/home/dev"})
	}
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func newFixture(t *testing.T, hosts ...string) *fixture {
	f := &fixture{T: t, gate: &testGate{open: map[netip.Addr][]policy.Ports{}}, dir: t.TempDir()}
	f.start(allowing(t, hosts...))
	t.Cleanup(func() { f.Close(false) })
	return f
}

// start does as a new daemon does.
func (f *fixture) start(p *policy.Policy) {
	var err error
	f.Client, err = newResolver(f.dir).Add(Config{
		Policy: p, Gate: f.gate, Opened: maps.Clone(f.gate.open), Dir: f.dir,
		Record: func(facts audit.Facts) { f.events = append(f.events, facts) },
	})
	f.must(err)
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) write(name, text string) {
	f.Helper()
	f.must(os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600))
}

func (f *fixture) resolved(name, addr string, ttl time.Duration) {
	f.Helper()
	_, err := f.admit(name, netip.MustParseAddr(addr), ttl)
	f.must(err)
}

// expect compares all that is open, each as an address and its range's first port.
func (f *fixture) expect(want ...string) {
	f.Helper()
	f.writing.Lock()
	defer f.writing.Unlock()
	var got []string
	for addr, ports := range f.gate.open {
		for _, p := range ports {
			got = append(got, netip.AddrPortFrom(addr, p.Low).String())
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		f.Errorf("open: %q, want %q", got, want)
	}
}

func (f *fixture) expectNames(addr string, want ...string) {
	f.Helper()
	if got := f.NamesOf(netip.MustParseAddr(addr)); !slices.Equal(got, want) {
		f.Errorf("the names of %s are %q, want %q", addr, got, want)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestAddressesCloseAfterTheirGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "a.test:1", "b.test:2")
		f.resolved("a.test", "192.0.2.1", time.Hour)
		f.resolved("b.test", "192.0.2.1", 0)
		f.resolved("b.test", "192.0.2.2", 0)
		pass(grace - time.Second)
		f.expect("192.0.2.1:1", "192.0.2.1:2", "192.0.2.2:2")
		f.resolved("b.test", "192.0.2.2", 0)
		pass(3 * sweepInterval)
		f.expect("192.0.2.1:1", "192.0.2.2:2")
		pass(time.Hour)
		f.expect("192.0.2.2:2")
		pass(grace)
		f.expect()
		f.expectNames("192.0.2.1", "a.test", "b.test")
		f.writing.Lock()
		if f.sweeper.Stop() {
			t.Error("a timer runs with nothing to close")
		}
		f.writing.Unlock()
		f.resolved("a.test", "192.0.2.1", 0)
		f.expect("192.0.2.1:1")
	})
}

func TestAFailedCloseIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "a.test:1")
		f.resolved("a.test", "192.0.2.1", 0)
		breakGate := func(err error) {
			f.writing.Lock()
			defer f.writing.Unlock()
			f.gate.broken = err
		}
		breakGate(errors.New("out of memory"))
		pass(grace + sweepInterval)
		f.expect("192.0.2.1:1")
		breakGate(nil)
		pass(sweepInterval)
		f.expect()
	})
}

func TestAFullBookEvictsTheOldest(t *testing.T) {
	f := newFixture(t, "*.a.test:1", "pinned.test:1")
	f.write("hosts", "192.0.2.1 pinned.test\n")
	f.must(f.FollowHosts())
	nth := func(i int) string { return fmt.Sprintf("2001:db8::%x", i) }
	for i := range maxEntries + 10 {
		f.resolved(fmt.Sprint(i, ".a.test"), nth(i), 0)
		f.resolved("0.a.test", nth(0), 0)
	}
	for addr, want := range map[string]bool{
		"192.0.2.1": true, nth(0): true, nth(1): false, nth(10): false, nth(11): true,
	} {
		if _, open := f.gate.open[netip.MustParseAddr(addr)]; open != want {
			t.Errorf("%s is open: %t", addr, open)
		}
	}
	if len(f.gate.open) != maxEntries+1 || len(f.book.pages) != maxEntries+1 {
		t.Errorf("%d addresses are open, and %d in the book", len(f.gate.open), len(f.book.pages))
	}
}

func TestChange(t *testing.T) {
	f := newFixture(t, "a.test:1", "b.test:2")
	f.write("hosts", "192.0.2.3 c.test\n")
	f.must(f.FollowHosts())
	f.resolved("a.test", "192.0.2.1", 0)
	f.resolved("b.test", "192.0.2.1", 0)
	f.resolved("b.test", "192.0.2.2", 0)
	next, failure := allowing(t, "a.test:5", "c.test:3"), errors.New("no room")
	if err := f.Change(next, func(map[netip.Addr][]policy.Ports) error { return failure }); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	f.resolved("b.test", "192.0.2.4", 0)
	f.expect("192.0.2.1:1", "192.0.2.1:2", "192.0.2.2:2", "192.0.2.4:2")
	f.must(f.Change(next, func(open map[netip.Addr][]policy.Ports) error {
		f.expectNames("192.0.2.1", "a.test", "b.test")
		f.gate.open = open
		return nil
	}))
	f.resolved("b.test", "192.0.2.2", 0) // a lookup that was under way
	f.expect("192.0.2.1:5", "192.0.2.3:3")
	f.expectNames("192.0.2.1", "a.test")
}

func TestTheNextDaemonKnowsTheBook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "a.test:1", "b.test:2")
		f.resolved("a.test", "192.0.2.1", 0)
		f.resolved("b.test", "192.0.2.2", time.Hour)
		pass(time.Second)
		f.resolved("b.test", "192.0.2.3", 0)
		f.Close(false) // a crash, before the last was saved
		pass(grace + 10*time.Minute)
		f.start(f.policy.Load())
		f.expect("192.0.2.2:2", "192.0.2.3:2")
		f.expectNames("192.0.2.2", "b.test")
		f.expectNames("192.0.2.3")
		pass(time.Hour)
		f.expect("192.0.2.3:2")
		pass(grace)
		f.expect()
	})
}

func TestAnUnreadableBookOpensAndClosesNothing(t *testing.T) {
	const entries = `"entries": [null, {"name": "a.test", "address": "192.0.2.9", "closes": "2999-01-01T00:00:00Z"}]`
	for _, text := range []string{`{"format": 1, ` + entries, `{"format": 2, ` + entries + `}`} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, "a.test:1")
			f.resolved("a.test", "192.0.2.1", 0)
			f.Close(true)
			f.write("addresses.json", text)
			f.start(f.policy.Load())
			f.expect("192.0.2.1:1")
			pass(grace + time.Second)
			f.expect()
		})
	}
}

func TestHostsStayOpenWhileListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "a.test:1")
		f.write("hosts", "192.0.2.1 A.test # b.test\n192.0.2.9 other.test\n0.0.0.0 a.test\nnonsense a.test\n")
		f.must(f.FollowHosts())
		pass(3 * grace)
		f.Close(true)
		f.start(f.policy.Load())
		pass(3 * grace)
		f.expect("192.0.2.1:1")
		f.write("hosts", "192.0.2.2 a.test\n")
		f.must(f.FollowHosts())
		f.expect("192.0.2.1:1", "192.0.2.2:1")
		pass(3 * grace)
		f.expect("192.0.2.2:1")
	})
}
