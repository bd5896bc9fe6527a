package policy

import (
	"encoding/json"
	"io/fs"
	"net/netip"
	"testing"
	"time"
)

// stored returns r as another process reads it.
func stored(t *testing.T, r *Rules) *Rules {
	t.Helper()
	text, err := json.Marshal(r)
	must(t, err)
	var read Rules
	must(t, json.Unmarshal(text, &read))
	return &read
}

func TestDecisionsHaveTheRoleOfTheirSource(t *testing.T) {
	r := request("version: 1\nextends: [base]\nfiles: {deny: [./mine]}")
	r.AllowWrite = []string{"/nowhere/flag"}
	p, _, err := load(r, request("version: 1\nfiles: {deny: [/nowhere/ws/admin]}\ncommands: {ask: [a, b]}"), nowhere)
	must(t, err)
	p, err = p.Grant(Grant{Write: []string{"/nowhere/granted"}}, nowhere, time.Time{})
	must(t, err)
	approved := p.Approve(Ask{Op: Exec, Target: "/nowhere/ws/a", Root: true}, "1", time.Time{})
	p, err = Compile(stored(t, approved))
	must(t, err)
	for _, c := range []struct {
		op    Op
		name  string
		role  Role
		cause Cause
	}{
		{Write, "/nowhere/ws/a", RoleProfile, ""},
		{Write, "/nowhere/ws/mine", RoleFile, CauseRule},
		{Write, "/nowhere/flag", RoleFlag, ""},
		{Write, "/nowhere/granted", RoleGrant, ""},
		{Exec, "/nowhere/ws/a", RoleGrant, ""},
		{Exec, "/nowhere/ws/b", RoleBaseline, CauseRule},
		{Write, "/nowhere/ws/admin", RoleBaseline, CauseRule},
		{Write, "/sys/a", RoleGuard, CauseRule},
		{Write, policyFile, RoleGuard, CauseRule},
		{Write, "/nowhere/else", "", CauseUnlisted},
	} {
		if d := p.File(c.op, c.name); d.Rule.Role != c.role || d.Cause() != c.cause {
			t.Errorf("%s %s: got the role %q and the cause %q", c.op, c.name, d.Rule.Role, d.Cause())
		}
	}
	if network, paths := p.Differs(stored(t, approved)); network || paths {
		t.Error("compiled rules differ from the stored ones")
	}
}

func TestRefusalsHaveTheirCause(t *testing.T) {
	const ws = "/nowhere/ws/"
	r := request(bare + "files: {write: [.], protect: [a/b]}\nnetwork: {allow: ['*.example.com']}")
	for _, r.AuditOnly = range []bool{false, true} {
		p := mustLoad(t, r, nowhere)
		want := map[Cause]Decision{
			CauseRedirectsPath:  p.Create(ws+"a", fs.ModeSymlink),
			CauseLeadsToPath:    p.Remove(ws+"a", fs.ModeSymlink),
			CausePrivateAddress: p.Host("a.example.com", netip.MustParseAddr("10.0.0.1"), false, 443),
			CauseAddressOnly:    p.Host("a.example.com", netip.MustParseAddr("fe80::1"), false, 443),
		}
		oneFolder := mustLoad(t, request(bare+"files: {write: [a]}"), nowhere)
		want[CauseRedirectsRule] = oneFolder.Create(ws+"a", fs.ModeSymlink)
		if !r.AuditOnly {
			want[CauseCarriesPath] = p.Rename(ws+"a", ws+"c", fs.ModeDir).Decision
			want[CausePlantsPath] = p.Rename(ws+"c", ws+"a", fs.ModeDir).Decision
		}
		for cause, d := range want {
			if d.Cause() != cause || d.Rule.Role != RoleFile {
				t.Errorf("want %s, got %s by %+v", cause, d.Cause(), d.Rule)
			}
		}
	}
}
