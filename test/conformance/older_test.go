//go:build e2e

package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// sharing returns the policy of a sandbox that has the real scratch folders.
func (s *scene) sharing() string {
	if s.attached {
		return ""
	}
	return "view: shared"
}

// older makes a folder of the user's in /tmp, with entries as for tree, before any process that comes later.
func (s *scene) older(entries ...string) string {
	s.Helper()
	dir, err := os.MkdirTemp("/tmp", "agentd-older-")
	s.Must(err)
	s.Cleanup(func() { s.Must(os.RemoveAll(dir)) })
	s.Must(os.Chown(dir, s.UID, s.UID))
	relative, err := filepath.Rel(s.Workspace, dir)
	s.Must(err)
	s.tree(relative, entries...)
	time.Sleep(50 * time.Millisecond) // the kernel tells a process's age in ticks
	return dir
}

func TestOlderTemporaryEntries(t *testing.T) {
	each(t, bothWays, func(s *scene) {
		shut := s.older("file")
		way := s.older("file", "*", "\xff", "read", "write/file", "granted/file", "folder/file")
		plain := s.unconfined()
		rules := files{"read": {way + "/read"}, "write": {way + "/write"}}
		p := s.confined(rules, s.sharing())
		p.works(`d=$(mktemp -d); echo x >$d/a; mv $d $d.2; cat $d.2/a; rm -r $d.2`)
		p.works("cd " + way + "; ls; cat read; echo x >>write/file; echo x >new; cat new; rm new")
		p.refuses(plain, toRead(shut), toRead(shut+"/file"), toWrite(shut+"/new"), toRead(way+"/file"),
			toRead(way+"/*"), toRead(way+"/\xff"), toWrite(way+"/read"), toRead(way+"/granted/file"),
			call("fchmodat", cwd, way+"/file", 0o600), call("linkat", cwd, way+"/file", cwd, way+"/link", 0),
			rename(way+"/folder", way+"/moved"), call("unlinkat", cwd, way+"/*", 0))
		s.recorded(sought{audit.File, audit.Deny, "read", shut + "/file"})
		if e := s.Denied(audit.File, shut+"/file"); e.List != policy.FilesOlder {
			s.Errorf("the denial is %+v", e)
		}
		if advice := s.OK(s.Ctl("explain", s.Sandbox)); !strings.Contains(advice, "--allow-write "+shut) {
			s.Errorf("explain gives no remedy:\n%s", advice)
		}
		if p.try("renameat", cwd, way, cwd, way+"-moved") == 0 {
			s.Fatal("a folder has carried off its older entries")
		}

		s.OK(s.Ctl("grant", s.Sandbox, "--allow-write", way+"/granted"))
		p.works("cd " + way + "; cat granted/file; echo x >granted/new; echo x >mine")
		next := s.Write("../next.yaml", "version: 1\n"+s.sharing()+"\n")
		s.OK(s.Ctl("reload", s.Sandbox, "--policy", next))
		p.works("cat " + way + "/mine")
		p.refusals("cat "+way+"/granted/new", "cat "+way+"/write/file", "cat "+shut+"/file")
	})
}

func TestOlderSocketsNeedARule(t *testing.T) {
	each(t, bothWays, func(s *scene) {
		dir := s.older()
		plain := s.unconfined()
		plain.serve(unix.SOCK_STREAM, dir+"/listed")
		plain.serve(unix.SOCK_STREAM, dir+"/other")
		time.Sleep(50 * time.Millisecond)
		p := s.confined(nil, s.sharing()+"\nsockets: {allow: ["+dir+"/listed]}")
		s.expect("listed", p.connect(dir+"/listed"), 0)
		s.expect("other", p.connect(dir+"/other"), unix.EACCES)
		s.expect("other, unconfined", plain.connect(dir+"/other"), 0)
		p.refuses(plain, call("unlinkat", cwd, dir+"/listed", 0))
	})
}

func TestWhatATreeMadeOrHoldsIsNotOlder(t *testing.T) {
	each(t, bothWays[1:], func(s *scene) {
		dir := s.older("in", "out", "other")
		made := dir + "-made"
		s.Cleanup(func() { s.Must(os.RemoveAll(made)) })
		s.beforeAttach = func(p *puppet) {
			p.works("mkdir " + made + "; echo x >" + made + "/file")
			p.allows(toRead(dir+"/in"), opening(dir+"/out", unix.O_RDWR))
		}
		plain, p := s.unconfined(), s.confined(nil, "")
		p.works("cd " + dir + "; cat in; echo x >>out; echo x >out-journal; cat " + made + "/file; rm -r " + made)
		p.refuses(plain, toWrite(dir+"/in"), toRead(dir+"/other"))
	})
}

func TestTheStartSaysWhatStaysShared(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		s.needsView()
		dir := s.older("file", "log")
		named := dir + "-named"
		s.Cleanup(func() { s.Must(os.RemoveAll(named)) })
		const all = "newer files in /tmp, /var/tmp, /dev/shm; caches; other programs' arguments\n"
		for words, said := range map[string]string{
			"shared: " + all: s.Refused("view: shared", "cat "+dir+"/file").Err,
			all:              s.Attach(s.unconfined().pid, "").Err,
			"newer files in /tmp stay shared": s.Refused("", "echo x >"+named+" || exit 0; cat "+dir+"/file",
				"--allow-write", named).Err,
		} {
			if !strings.Contains(said, words) {
				s.Errorf("%q is not in %q", words, said)
			}
		}
		flags := strings.Join(s.Flags("view: shared"), " ")
		s.Plain("agentctl run " + flags + " --fail-on-denial -- sh -c 'echo x >/dev/stdout' >" + dir + "/log")
	})
}
