package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func approve(t *testing.T, p *Policy, a Ask) *Policy {
	t.Helper()
	p, err := Compile(p.Approve(a, "id", time.Time{}))
	must(t, err)
	return p
}

func askEntry(m *model) (Kind, string) {
	if m.IntN(3) == 0 {
		return pick(m, FilesAsk, FilesAsk, FilesNoDelete), m.pathPattern()
	}
	return fileEntry(m)
}

// allowsWith is the naive reading of approvals.
func (m *model) allowsWith(approved []Ask, op Op, name string) bool {
	has := func(op Op) bool {
		return slices.ContainsFunc(approved, func(a Ask) bool {
			return a.Op == op && (a.Target == name || a.Subtree && strings.HasPrefix(name, a.Target+"/"))
		})
	}
	allow, restrict := m.file(op, name)
	readable, _ := m.file(Read, name)
	allowed := len(allow) > 0
	for _, r := range restrict {
		switch {
		case r.kind == FilesAsk && (has(Write) || op == Delete && has(Delete)):
			allowed = allowed || len(readable) > 0
		case r.kind != FilesNoDelete || !has(Delete):
			return false
		}
	}
	return allowed
}

func TestApprovalsAgreeWithModel(t *testing.T) {
	t.Parallel()
	asked := 0
	for seed := range uint64(120) {
		m := newModel(seed, askEntry)
		m.rules = append(m.rules, modelRule{0, pick(m, FilesWrite, FilesRead), "."})
		p, approved := m.compile(t), []Ask(nil)
		for range 80 {
			name := m.path()
			for _, op := range fileOps {
				allowed := m.allowsWith(approved, op, name)
				helps := !allowed && (op == Write || op == Delete) &&
					m.allowsWith(append(approved, Ask{Op: op, Target: name}), op, name)
				a, waits := p.AskFile(op, name)
				if got := p.File(op, name).Allowed; got != allowed || waits != helps {
					t.Fatalf("seed %d: %s %s: allowed %t and waits %t, want %t and %t\n%v\n%v", seed, op, name, got,
						waits, allowed, helps, m.rules, approved)
				}
				a.Subtree = m.IntN(2) == 0
				if waits && len(approved) < 3 {
					asked++
					approved = append(approved, a)
					p = approve(t, p, a)
					if !p.File(op, name).Allowed || p.Waits(a) {
						t.Fatalf("seed %d: approving %v did not help: %v", seed, a, m.rules)
					}
				}
			}
		}
	}
	if asked < 80 {
		t.Errorf("only %d samples had anything to approve", asked)
	}
}

func TestGainMissesNothing(t *testing.T) {
	t.Parallel()
	narrower := 0
	for seed := range uint64(80) {
		m := newModel(seed, askEntry)
		old := m.compile(t)
		if gain := m.compile(t).Gain(old); gain != "" {
			t.Fatalf("seed %d: the same rules %s: %v", seed, gain, m.rules)
		}
		kind, pattern := askEntry(m)
		m.rules[m.IntN(len(m.rules))] = modelRule{0, kind, pattern}
		p := m.compile(t)
		if p.Gain(old) != "" {
			continue
		}
		narrower++
		for range 100 {
			name := m.path()
			for _, op := range fileOps {
				_, waited := old.AskFile(op, name)
				if _, waits := p.AskFile(op, name); !old.File(op, name).Allowed &&
					(p.File(op, name).Allowed || waits && !waited) {
					t.Fatalf("seed %d: %s %s was gained: %v", seed, op, name, m.rules)
				}
			}
		}
	}
	if narrower < 20 {
		t.Errorf("only %d samples had anything to check", narrower)
	}
}

func TestHostApprovalsAgreeWithModel(t *testing.T) {
	t.Parallel()
	names := []string{"a.test", "b.test", "x.a.test"}
	for seed := range uint64(200) {
		m := newModel(seed, func(m *model) (Kind, string) {
			kind := pick(m, NetworkAllow, NetworkDeny, NetworkAsk, NetworkAsk)
			return kind, pick(m, "a.test", "b.test", "*.test", "*.a.test", "*") + pick(m, ":1", ":2", ":*")
		})
		p, approved := m.compile(t), map[string]bool{}
		for range 20 {
			name, port := pick(m, names...), uint16(1+m.IntN(3))
			listed := func(kind Kind) bool {
				return nil != m.matching(func(r modelRule) bool {
					host, ports, _ := strings.Cut(r.pattern, ":")
					suffix, wild := strings.CutPrefix(host, "*")
					return (host == name || wild && strings.HasSuffix(name, suffix)) &&
						(ports == "*" || ports == fmt.Sprint(port))
				}, kind)
			}
			key := fmt.Sprint(name, port)
			allowed := !listed(NetworkDeny) && (listed(NetworkAllow) || approved[key])
			a, waits := p.AskHost(name, netip.Addr{}, false, port)
			if got := p.Host(name, netip.Addr{}, false, port).Allowed; got != allowed ||
				waits != (!allowed && !listed(NetworkDeny) && listed(NetworkAsk)) {
				t.Fatalf("seed %d: %s:%d: allowed %t, waits %t: %v, %v", seed, name, port, got, waits, m.rules,
					approved)
			}
			if waits && len(approved) < 2 {
				p, approved[key] = approve(t, p, a), true
			}
		}
	}
}

func TestApprovedNamesStayNames(t *testing.T) {
	p := mustLoad(t, request(bare+`network: {ask: ["*"]}`), nowhere)
	for _, name := range []string{"10.0.0.1", "*", "*.test", "a.test:22", "a\\032b.test", ""} {
		if a, waits := p.AskLookup(name); waits {
			t.Errorf("%q raises %v", name, a)
		}
	}
	a, waits := p.AskLookup("a.test")
	if !waits || p.Lookup("a.test").Allowed || !slices.Equal(a.Ports, webPorts) {
		t.Fatalf("got %v", a)
	}
	p = approve(t, p, a)
	for addr, want := range map[string]bool{"203.0.113.1": true, "10.0.0.1": false, "169.254.0.1": false} {
		if _, d := p.Admit("a.test", netip.MustParseAddr(addr)); d.Allowed != want {
			t.Errorf("at %s: %t", addr, d.Allowed)
		}
	}
}

func TestOnlyRootLiftsTheBaselinesAsks(t *testing.T) {
	baseline := request("version: 1\nfiles: {ask: [/**/asked], no_delete: [/**/kept]}\ncommands: {ask: [§a, §b]}\n" +
		"network: {ask: [a.test, b.test]}")
	p, _, err := load(request(bare+"files: {read: [/nowhere], write: [.], except: [.]}\ncommands: {allow: [§a]}\n"+
		"network: {allow: [a.test]}"), baseline, nowhere)
	must(t, err)
	p, err = p.Grant(Grant{Write: []string{"./*"}, Delete: []string{"./*"}, Host: []string{"*.a.test"}}, nowhere,
		time.Time{})
	must(t, err)
	file, _ := p.AskFile(Write, "/nowhere/ws/asked")
	command, _ := p.AskFile(Exec, "/nowhere/§a")
	host, _ := p.AskLookup("a.test")
	for _, a := range []Ask{file, command, host} {
		byOwner := a
		byOwner.Root = false
		if !a.Root || !approve(t, p, byOwner).Waits(a) || approve(t, p, a).Waits(a) {
			t.Errorf("%+v does not wait for root alone", a)
		}
	}
	// It only restricts: what the user's policy does not allow is not asked for.
	_, readOnly := p.AskFile(Write, "/nowhere/asked")
	_, kept := p.AskFile(Delete, "/nowhere/ws/kept")
	_, unlistedCommand := p.AskFile(Exec, "/nowhere/§b")
	if _, unlistedHost := p.AskLookup("b.test"); readOnly || kept || unlistedCommand || unlistedHost {
		t.Errorf("these wait: %t %t %t %t", readOnly, kept, unlistedCommand, unlistedHost)
	}
}

func TestGrantsKey(t *testing.T) {
	for text, want := range map[string]string{
		"":                                GrantsAuto,
		"grants: all":                     GrantsAll,
		"extends: [strict]":               GrantsNone,
		"extends: [strict]\ngrants: auto": GrantsAuto,
		"extends: [all.yaml, strict]":     GrantsNone,
	} {
		r := request("version: 1\n"+text, "all.yaml", "version: 1\ngrants: all")
		rules, err := Parse(r, nil)
		must(t, err)
		bounded, err := Parse(r, request("version: 1\ngrants: none"))
		must(t, err)
		if rules.Grants() != want || bounded.Grants() != GrantsNone {
			t.Errorf("%q: %s, and under a baseline %s", text, rules.Grants(), bounded.Grants())
		}
	}
}
