//go:build e2e

package conformance

import (
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// hostTemp makes a folder of the user's in the host's /tmp, with entries as for tree.
func (s *scene) hostTemp(entries ...string) string {
	s.Helper()
	dir, err := os.MkdirTemp("/tmp", "agentd-granted-")
	s.Must(err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	s.Must(os.Chown(dir, s.UID, s.UID))
	relative, err := filepath.Rel(s.Workspace, dir)
	s.Must(err)
	s.tree(relative, entries...)
	return dir
}

func TestAGrantInACoverIsForTheRealFiles(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		s.tree("../.cache/tool", "file", "sub/file")
		for _, dir := range []string{s.hostTemp("file", "sub/file"), s.Home + "/.cache/tool"} {
			p := s.confined(nil, "")
			p.refusals("cat " + dir + "/file")
			s.grant("--allow-read", dir)
			p.works("cat " + dir + "/file && echo own >" + dir + "-own")
			p.refusals("echo >>"+dir+"/file", "touch "+dir+"/made")
			s.recorded(sought{audit.File, audit.Deny, "write", dir + "/file"})
			p.must("chdir", dir+"/sub")

			s.grant("--allow-write", dir+"/sub")
			p.works("echo real >new && mv new " + dir + "/sub/moved")
			p.refusals("echo >>" + dir + "/file")
			s.grant("--allow-write", dir)
			p.works("echo real >" + dir + "/top && cat moved")
			s.Plain("cat " + dir + "/sub/moved " + dir + "/top; test ! -e " + dir + "-own")

			s.endGrants()
			s.expect("reading in the current folder", p.open("file", unix.O_RDONLY), unix.EACCES, unix.ENOENT)
			s.expect("writing there", p.try("mkdirat", cwd, "late", 0o755), unix.EACCES, unix.ENOENT)
			p.must("chdir", s.Workspace)
			p.refusals("cat "+dir+"/file", "cat "+dir+"/sub/file")
			p.works("mkdir -p " + dir + " && echo own >" + dir + "/after && cat " + dir + "-own")
			s.Plain("test ! -e " + dir + "/after")
		}
	})
}

func TestAGrantAroundAWorkspaceInACoverLeavesItWorking(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews[:1], func(s *scene) {
		dir := s.hostTemp("file", "project/")
		s.Workspace = dir + "/project"
		p := s.confined(nil, "")
		const work = `echo x >a && python3 -c 'import os; os.rename("a", os.getcwd() + "/b")' && cat b`
		s.grant("--allow-read", dir)
		p.works("cat ../file && " + work)
		p.must("chdir", s.Workspace)
		s.endGrants()
		p.works(work)
		p.refusals("cat ../file")
	})
}

func TestAGrantInACoverEndsWhileNoDaemonRuns(t *testing.T) {
	harness.Slow(t)
	inViews(t, withViews[:1], func(s *scene) {
		d := harness.OwnDaemon(s)
		s.Use(d)
		s.Must(d.Start())
		dir := s.hostTemp("file")
		s.tree("../lib", "file")
		p := s.confined(nil, "")
		record := filepath.Join(d.State, "sandboxes", s.sandbox().ID, "record.json")
		s.grant("--allow-read", dir, "--allow-read", "../lib", "--for", "1h")
		p.works("cat ~/lib/file " + dir + "/file")
		d.Stop(syscall.SIGKILL)
		// The hour passes.
		text, err := os.ReadFile(record)
		s.Must(err)
		text = regexp.MustCompile(`"until":"\d{4}-\d\d-\d\d`).ReplaceAll(text, []byte(`"until":"2001-01-01`))
		s.Must(os.WriteFile(record, text, 0o600))
		s.Must(d.Start())
		s.recorded(sought{audit.Lifecycle, audit.Info, audit.OpExpire, "*"})
		p.refusals("cat ~/lib/file", "cat "+dir+"/file")
	})
}

func TestCoversCannotChange(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews[:1], func(s *scene) {
		s.tree("..", "own/shown/file", "other/")
		const fixed = "are fixed at its start"
		p := s.confined(files{"cache": {"~/own"}, "read": {"~/own/shown"}}, "")
		s.reload(files{"cache": {"~/own"}, "read": {"~/own/shown"}, "scratch": {"~/other"}}, "", 2, fixed)
		s.reload(files{"cache": {"~/own"}}, "", 2, fixed)
		s.reload(files{"cache": {"~/own"}, "read": {"~/own"}}, "", 2, fixed)
		s.reload(files{"write": {"~/own"}}, "", 2, fixed)
		s.ctl(2, fixed, "grant", s.Sandbox, "--allow-write", "/tmp")
		s.ctl(2, "make it first", "grant", s.Sandbox, "--allow-write", "/tmp/agentd-no-such-folder")
		s.ctl(0, "stay the sandbox's own", "grant", s.Sandbox, "--allow-read", "..")
		s.reload(files{"cache": {"~/own"}, "read": {"~/own/shown"}, "protect": {"./a"}}, "", 0, "")
		p.works("cat ~/own/shown/file")
	})
}
