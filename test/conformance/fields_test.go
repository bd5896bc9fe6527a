//go:build e2e

package conformance

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// fields are those of an event that programs decide by, so every engine must give the same.
type fields struct {
	list     policy.Kind
	role     policy.Role
	cause    policy.Cause
	action   audit.Action
	from, to string
	// request is the state of the request, whose id is random.
	request audit.RequestState
}

func fieldsOf(e audit.Event) fields {
	return fields{e.List, e.Role, e.Cause, e.Action, e.From, e.To, e.Request.State}
}

// last waits for such an event, and returns the latest.
func (s *scene) last(w sought) audit.Event {
	s.Helper()
	events := slices.DeleteFunc(s.recorded(w), func(e audit.Event) bool { return !w.matches(e) })
	return events[len(events)-1]
}

func (s *scene) expectFields(w sought, want fields) {
	s.Helper()
	if got := fieldsOf(s.last(w)); got != want {
		s.Errorf("%v:\n got %+v\nwant %+v", w, got, want)
	}
}

func TestEventsSayWhyInFields(t *testing.T) {
	each(t, lastIfShort(mixed), func(s *scene) {
		s.tree(".", "kept/mode", "kept/times", "log/short", "log/moved", "parent/inner/file", "free", "linked", "old")
		p := s.confined(files{"protect": {"./kept", "./parent/inner"}, "no_delete": {"./log"}},
			"commands: {deny: [uname]}\nsyscalls: {deny: [sysinfo]}")
		refused := func(op, name string) sought { return sought{audit.File, audit.Deny, op, s.path(name)} }
		byFile := func(list policy.Kind, action audit.Action) fields {
			return fields{list: list, role: policy.RoleFile, cause: policy.CauseRule, action: action}
		}
		protected := func(action audit.Action) fields { return byFile("files.protect", action) }
		movedIn, linkedIn := protected(audit.Rename), protected(audit.Link)
		movedIn.from = s.path("free")
		linkedIn.from = s.path("linked")
		truncated := byFile("files.no_delete", audit.Truncate)
		truncated.request = audit.Waiting
		movedAway := truncated
		movedAway.action = audit.Rename
		movedAway.to = s.path("elsewhere")
		carried := protected(audit.Rename)
		carried.cause = policy.CauseCarriesPath
		carried.to = s.path("carried")

		for _, row := range []struct {
			call  sys
			event sought
			want  fields
		}{
			{toWrite("kept/new"), refused("write", "kept/new"), protected("")},
			{mkdir("kept/folder"), refused("write", "kept/folder"), protected(audit.NewFolder)},
			{call("symlinkat", "x", cwd, "kept/to"), refused("write", "kept/to"), protected(audit.NewSymlink)},
			{call("fchmodat", cwd, "kept/mode", 0o600), refused("write", "kept/mode"), protected(audit.Mode)},
			{touch("kept/times"), refused("write", "kept/times"), protected(audit.Times)},
			{call("truncate", "log/short", 0), refused("delete", "log/short"), truncated},
			{rename("free", "kept/moved"), refused("write", "kept/moved"), movedIn},
			{link("linked", "kept/linked"), refused("write", "kept/linked"), linkedIn},
			{rename("log/moved", "elsewhere"), refused("delete", "log/moved"), movedAway},
			{rename("parent", "carried"), refused("delete", "parent"), carried},
			{
				toRead("../.ssh/id_ed25519"), refused("read", "../.ssh/id_ed25519"),
				fields{list: "files.deny", role: policy.RoleProfile, cause: policy.CauseRule},
			},
			{
				toRead("../notes.txt"), refused("read", "../notes.txt"),
				fields{list: "files.read", cause: policy.CauseUnlisted},
			},
			{
				call("sysinfo", make([]byte, 256)), sought{audit.Syscall, audit.Deny, "", "sysinfo"},
				byFile("syscalls.deny", ""),
			},
		} {
			s.expect(row.call.String(), p.do(row.call).Errno, unix.EACCES, unix.EPERM)
			s.expectFields(row.event, row.want)
		}

		p.refusals("uname")
		s.expectFields(sought{audit.Exec, audit.Deny, "exec", glob.Resolve("/bin/uname")}, byFile("commands.deny", ""))

		s.expect("a signal to an outsider", p.try("kill", s.unconfined().own, int(unix.SIGWINCH)), unix.EPERM)
		if e := s.last(sought{audit.Process, audit.Deny, "signal", "*"}); e.Role != policy.RoleGuard {
			s.Errorf("the refusal is not a guard's: %+v", e)
		}

		p.allows(rename("old", "new"))
		allowed := fields{list: "files.write", role: policy.RoleProfile, action: audit.Rename}
		away, in := allowed, allowed
		away.to = s.path("new")
		in.from = s.path("old")
		s.expectFields(sought{audit.File, audit.Allow, "delete", s.path("old")}, away)
		s.expectFields(sought{audit.File, audit.Allow, "write", s.path("new")}, in)
	})
}

func TestEventsNameRequestsAndSourcesInFields(t *testing.T) {
	each(t, lastIfShort(mixed), func(s *scene) {
		p := s.confined(files{"ask": {"./approved", "./rejected", "./granted", "./reloaded"}}, "grants: all")
		lifecycle := func(op string) audit.Event { return s.last(sought{audit.Lifecycle, audit.Info, op, "*"}) }
		expectSources := func(op, file string) {
			s.Helper()
			got := lifecycle(op).Sources
			if !slices.Contains(got, audit.Source{Name: "default", Role: policy.RoleProfile}) ||
				!slices.Contains(got, audit.Source{Name: file, Role: policy.RoleFile}) {
				s.Errorf("want the default profile and %s as the sources of the %s, and got %+v", file, op, got)
			}
		}
		ids := map[string]string{}
		expectRequest := func(name string, state audit.RequestState) {
			s.Helper()
			want := fields{list: "files.ask", role: policy.RoleFile, cause: policy.CauseRule, request: state}
			e := s.last(sought{audit.File, audit.Deny, "write", s.path(name)})
			if fieldsOf(e) != want || e.Request.ID != ids[name] {
				s.Errorf("want %+v and the request %s, and got %+v", want, ids[name], e)
			}
		}
		expectSettled := func(op, name string) {
			s.Helper()
			if got := lifecycle(op).Settles; !slices.Equal(got, []string{ids[name]}) {
				s.Errorf("the %s settles %q, want %s", op, got, ids[name])
			}
		}

		expectSources(audit.OpStart, s.path("../"+s.Sandbox+".yaml"))
		for _, name := range []string{"approved", "rejected", "granted", "reloaded"} {
			s.expect("writing "+name, p.do(toWrite(name)).Errno, unix.EACCES)
			ids[name] = s.request(s.pending(), policy.Write, s.path(name), false)
			expectRequest(name, audit.Waiting)
		}

		s.ctl(0, "", "approve", ids["approved"])
		expectSettled(audit.OpApprove, "approved")
		s.ctl(0, "", "grant", s.Sandbox, "--allow-write", "granted", "--allow-write", "../notes.txt")
		expectSettled(audit.OpGrant, "granted")
		p.allows(toWrite("granted"), toWrite("../notes.txt"))
		if e := s.last(sought{audit.File, audit.Allow, "write", s.path("../notes.txt")}); e.Role != policy.RoleGrant {
			s.Errorf("the write is not a grant's: %+v", e)
		}

		s.ctl(0, "", "reject", ids["rejected"])
		expectSettled(audit.OpReject, "rejected")
		s.expect("writing what was rejected", p.do(toWrite("rejected")).Errno, unix.EACCES)
		expectRequest("rejected", audit.Rejected)

		s.reload(files{"ask": {"./rejected"}}, "grants: all", 0, "")
		expectSettled(audit.OpReload, "reloaded")
		expectSources(audit.OpReload, s.path("next.yaml"))
	})
}
