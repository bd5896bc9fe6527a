//go:build e2e

package conformance

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/harness"
)

// lastIfShort spares the guests a mode, since each step here starts agentctl.
func lastIfShort(modes []mode) []mode {
	if testing.Short() {
		return modes[len(modes)-1:]
	}
	return modes
}

// pending returns the last sandbox's requests.
func (s *scene) pending() []api.Request {
	s.Helper()
	return slices.DeleteFunc(harness.Rows[api.Request](s.Case, "pending"), func(r api.Request) bool {
		return r.Sandbox.Name != s.Sandbox
	})
}

func (s *scene) request(list []api.Request, op policy.Op, path string, subtree bool) string {
	s.Helper()
	i := slices.IndexFunc(list, func(r api.Request) bool {
		return r.Op == op && r.Target == path && r.Subtree == subtree
	})
	if i < 0 {
		s.Fatalf("no request to %s %q among %+v", op, path, list)
	}
	return list[i].ID
}

// ctl runs agentctl, and expects a status and some words.
func (s *scene) ctl(status int, said string, args ...string) {
	s.Helper()
	if r := s.Do(s.Ctl(args...)); r.Status != status || !strings.Contains(r.Err, said) {
		s.Fatalf("%q exited %d, want %d and %q: %s", args, r.Status, status, said, r.Err)
	}
}

// reload gives the last sandbox another policy, from a file in its workspace.
func (s *scene) reload(rules files, more string, status int, said string) {
	s.Helper()
	path, err := program()
	s.Must(err)
	rules["read"] = append(rules["read"], filepath.Dir(path))
	section, err := json.Marshal(rules)
	s.Must(err)
	s.ctl(status, said, "reload", s.Sandbox, "--policy",
		s.Write("next.yaml", "version: 1\nfiles: "+string(section)+"\n"+more))
}

func TestApprovalsCoverWhatWasShown(t *testing.T) {
	each(t, lastIfShort(mixed), func(s *scene) {
		const odd = "deploy/{a,b}*\n\x1b[2J"
		s.tree(".", "deploy/a", "deploy/b", "deploy/fixed", odd)
		s.Plain("echo >>deploy/a; echo >>deploy/fixed; uname")
		p := s.confined(files{"ask": {"./deploy"}, "protect": {"./deploy/fixed"}}, "commands: {ask: [uname]}")
		for _, name := range []string{"deploy/a", "deploy/a", "deploy/b", "deploy/fixed", odd} {
			s.expect("writing "+name, p.open(name, unix.O_WRONLY), unix.EACCES)
		}
		s.expect("making a folder", p.try("mkdirat", cwd, "deploy/new", 0o755), unix.EACCES)
		s.expect("reading", p.open("deploy/a", unix.O_RDONLY), 0)
		p.refusals("uname")
		list := s.pending()
		if len(list) != 5 || s.sandbox().Pending != 5 {
			s.Fatalf("got %+v", list)
		}
		id := s.request(list, policy.Write, s.path(odd), false)
		if e := s.Denied(audit.File, "{a,b}"); !strings.Contains(e.Reason, "person must approve request "+id) {
			s.Errorf("got %+v", e)
		}
		s.ctl(0, `{a,b}*\n\x1b[2J`, "approve", id)
		s.ctl(0, "", "approve", s.request(list, policy.Write, s.path("deploy/new"), false))
		s.ctl(0, "", "reject", s.request(list, policy.Write, s.path("deploy/b"), false))
		s.ctl(0, "", "approve", s.request(list, policy.Exec, glob.Resolve("/bin/uname"), false))
		p.works("uname; mkdir deploy/new")
		s.expect("replacing what was approved", p.open(odd, unix.O_WRONLY|unix.O_TRUNC), 0)
		s.expect("writing what it matches as a pattern", p.open("deploy/a", unix.O_WRONLY), unix.EACCES)
		s.expect("writing what was rejected", p.open("deploy/b", unix.O_WRONLY), unix.EACCES)
		s.expect("writing beneath what was approved", p.open("deploy/new/x", unix.O_WRONLY|unix.O_CREAT), unix.EACCES)
		list = s.pending()
		if len(list) != 2 {
			s.Fatalf("got %+v", list)
		}

		s.ctl(2, "files.protect", "grant", s.Sandbox, "--allow-write", "deploy/fixed")
		s.ctl(0, "", "grant", s.Sandbox, "--allow-write", "deploy")
		p.works("echo >deploy/a; touch deploy/new/x")
		s.expect("writing what is protected", p.open("deploy/fixed", unix.O_WRONLY), unix.EACCES)
		list = s.pending()
		if len(list) != 0 {
			s.Errorf("the grant left %+v", list)
		}
	})
}

func TestDeletingWithApproval(t *testing.T) {
	each(t, mixed[:1], func(s *scene) {
		s.tree("data", "old/1", "old/2", "old/sub/3", "old/sub/4", "old/5", "old/6", "old/7", "moved/1",
			"kept", "brief")
		p := s.confined(files{"no_delete": {"./data"}}, "")
		for _, script := range []string{"rm -r data/old", "mv data/moved elsewhere"} {
			if p.sh(script).Value == 0 {
				s.Fatalf("%q was not refused", script)
			}
		}
		list := s.pending()
		s.ctl(0, "and all that is in it", "approve", s.request(list, policy.Delete, s.path("data/old"), true))
		s.ctl(0, "", "approve", s.request(list, policy.Delete, s.path("data/moved"), true))
		p.works("rm -r data/old; mv data/moved elsewhere")
		list = s.pending()
		if len(list) != 0 {
			s.Errorf("still pending: %+v", list)
		}
		s.expect("deleting another", p.try("unlinkat", cwd, "data/kept", 0), unix.EACCES)

		truncate := func() unix.Errno { return p.open("data/brief", unix.O_WRONLY|unix.O_TRUNC) }
		s.ctl(0, "", "grant", s.Sandbox, "--allow-delete", "data/brief", "--for", harness.Scale("2s", "10s"))
		s.expect("truncating in time", truncate(), 0)
		s.recorded(sought{audit.Lifecycle, audit.Info, "expire", "grant*"})
		s.expect("truncating too late", truncate(), unix.EACCES)
	})
}

// Whatever a grant allows, the sandbox is frozen at its end if no daemon runs, and thawed without it.
func TestEveryKindOfGrantEndsWithoutADaemon(t *testing.T) {
	harness.HostOnly(t) // TestAGrantEndsWithoutADaemon, in the e2e suite, has the guests' part
	each(t, mixed[:1], func(s *scene) {
		const term = 5 * time.Second
		d := harness.OwnDaemon(s)
		s.Use(d)
		s.Must(d.Start())
		s.tree(".", "asked", "kept")
		type holder struct {
			*puppet
			use  string
			work cgroup.Group
		}
		// Each has a sandbox to itself, or one kind's deadline would stand in for another's.
		var holders []holder
		var grants [][]string
		for use, flags := range map[string][]string{
			"cat ../notes.txt": {"--allow-read", "../notes.txt"},
			"echo >>asked":     {"--allow-write", "asked"},
			"true >kept":       {"--allow-delete", "kept"},
			"uname":            nil, // only an approval allows a command
		} {
			p := s.confined(files{"ask": {"./asked"}, "no_delete": {"./kept"}}, "grants: all\ncommands: {ask: [uname]}")
			p.refusals(use)
			grant := append([]string{"grant", s.Sandbox}, flags...)
			if flags == nil {
				grant = []string{"approve", s.request(s.pending(), policy.Exec, glob.Resolve("/bin/uname"), false)}
			}
			holders = append(holders, holder{p, use, s.Cgroup(d, s.sandbox().ID, "work")})
			grants = append(grants, append(grant, "--for", term.String()))
		}
		for i, h := range holders {
			s.ctl(0, "", grants[i]...)
			h.works(h.use)
		}
		ends := time.Now().Add(term)
		d.Stop(syscall.SIGKILL)
		for _, h := range holders {
			s.AwaitFreeze(h.work, ends)
			s.Must(h.orders.Encode(order{Script: h.use})) // it is carried out at the thaw
		}
		s.Must(d.Start())
		for _, h := range holders {
			if h.await().Value == 0 {
				s.Errorf("%q worked after its grant's end", h.use)
			}
		}
	})
}

func TestLiveChangesUnderGrantsAll(t *testing.T) {
	each(t, lastIfShort(bothWays), func(s *scene) {
		s.tree(".", "secret", "kept", "../tools/", "link -> ../.ssh")
		s.Plain("cp /bin/true ../tools/t; cat ../notes.txt")
		const all = "grants: all\n"
		p := s.confined(nil, all)
		p.refusals("cat ../notes.txt", "../tools/t", "touch ../tools/new")
		s.ctl(2, "does not follow the symlink", "grant", s.Sandbox, "--allow-read", "link")
		s.ctl(0, "", "grant", s.Sandbox, "--allow-read", "../notes.txt", "--allow-write", "../tools")
		p.works("cat ../notes.txt secret; ../tools/t; touch ../tools/new; uname; ln -s ../notes.txt ../tools/link")

		held := p.must("openat", cwd, "kept", unix.O_WRONLY, 0)
		s.reload(files{"deny": {"./secret"}, "no_delete": {"./kept"}}, all+"commands: {deny: [uname]}", 0,
			"has ended grant")
		s.expect("shortening an open file", p.try("ftruncate", held, 0), unix.EACCES)
		p.refusals("cat ../notes.txt", "cat secret", "uname", "echo >>next.yaml", "rm kept")
		s.ctl(2, "the sandbox could have made", "grant", s.Sandbox, "--allow-write", "../tools/link")
	})
}

func TestLiveChangesHoldOrAreRefused(t *testing.T) {
	inViews(t, mixed[:1], func(s *scene) { // without one, reads are trapped from the start
		s.tree(".", "a", "b", "secret")
		p := s.confined(files{"protect": {"./a"}}, "")
		s.reload(files{"no_delete": {"./a"}}, "", 2, "grants: all")
		s.reload(files{}, "commands: {deny: [uname]}", 2, "grants: all")
		s.reload(files{"protect": {"./b"}}, "", 0, "")
		p.works("echo >a")
		p.refusals("echo >b")
		if s.sandbox().Engine == "lsm" {
			s.reload(files{"deny": {"./secret"}}, "", 0, "")
			s.ctl(0, "", "grant", s.Sandbox, "--allow-read", "../notes.txt")
			p.works("cat ../notes.txt")
			p.refusals("cat secret")
		} else {
			s.reload(files{"deny": {"./secret"}}, "", 2, "cannot take that back")
			s.ctl(2, "grants: all", "grant", s.Sandbox, "--allow-read", "../notes.txt")

			// Once reads are trapped, for whatever reason, files can be hidden too.
			p = s.confined(files{"read": {"~/notes.txt"}}, "")
			p.works("cat secret")
			s.reload(files{"deny": {"./secret"}}, "", 0, "")
			p.refusals("cat secret")
		}

		const none = "grants: none\n"
		s.Must(os.Remove(s.path("next.yaml")))
		p = s.confined(files{"protect": {"./a"}}, none)
		s.ctl(2, "grants: none", "grant", s.Sandbox, "--allow-write", "b")
		s.reload(files{"ask": {"./a"}}, none, 2, "allows more at")
		s.reload(files{"protect": {"./{a,b}"}}, none, 0, "")
		p.refusals("echo >b")
	})
}
