//go:build e2e

package conformance

import (
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/harness"
)

// The rig has mounts of its own, so the host's folder stays as it is.
const systemFolder = "/usr/local/games"

var mountSystemFolder = sync.OnceValue(func() error {
	return unix.Mount("tmpfs", systemFolder, "tmpfs", 0, "mode=755")
})

// secrets makes a folder beneath a built-in allowance, in which only "open" and "passage/file" are for every user.
func (s *scene) secrets() string {
	s.Helper()
	s.Must(mountSystemFolder())
	dir, err := os.MkdirTemp(systemFolder, "")
	s.Must(err)
	s.Plain("cd " + dir + `; umask 022; chmod 755 .; mkdir -m 700 shut; mkdir -m 711 passage; mkdir shut/a shut/mount
		for f in open key group shut/a/file passage/file; do echo x >$f; done
		chmod 600 key; chmod 640 group; ln -s shut/a/file link`)
	s.Must(unix.Mount("tmpfs", dir+"/shut/mount", "tmpfs", 0, "mode=755"))
	s.Cleanup(func() { s.Must(unix.Unmount(dir+"/shut/mount", unix.MNT_DETACH)) })
	s.Must(os.WriteFile(dir+"/shut/mount/file", nil, 0o644))
	return dir
}

func TestRootReadsOnlyWhatEveryUserMay(t *testing.T) {
	eachAs(t, 0, bothWays, func(s *scene) {
		dir := s.secrets()
		plain, p := s.unconfined(), s.confined(nil, "")
		p.works("cd " + dir + "; ls . /proc/self/fd; cat open passage/file /proc/self/environ /proc/meminfo")
		p.refuses(plain, toRead(dir+"/key"), toRead(dir+"/group"), toRead(dir+"/shut"), toRead(dir+"/passage"),
			toRead(dir+"/shut/a/file"), toRead(dir+"/link"), toRead(dir+"/shut/mount/file"),
			toRead("/proc/vmallocinfo"))
		p.refusals("cd "+dir+"/shut/a; cat file", "cat /proc/self/root"+dir+"/key")
		s.recorded(sought{audit.File, audit.Deny, "read", dir + "/key"})
		e := s.Denied(audit.File, dir+"/key")
		if e.Cause != policy.CauseNotPublic || !strings.Contains(e.Reason, "--allow-read") {
			s.Errorf("the denial does not explain itself: %+v", e)
		}
		if r := s.Do(s.Ctl("check", "read", dir+"/key")); r.Status != 1 {
			s.Errorf("check says %+v", r)
		}

		// The modes count as they are at each open.
		s.Plain("cd " + dir + "; chmod 600 open; chmod 700 passage; chmod 644 key; (umask 077; echo x >later)")
		p.allows(toRead(dir + "/key"))
		p.refuses(plain, toRead(dir+"/open"), toRead(dir+"/passage/file"), toRead(dir+"/later"))

		s.OK(s.Ctl("grant", s.Sandbox, "--allow-read", dir+"/later"))
		p.allows(toRead(dir + "/later"))
		p = s.confined(files{"read": {dir + "/shut"}}, "")
		p.allows(toRead(dir+"/shut"), toRead(dir+"/shut/a/file"))
		p.refuses(plain, toRead(dir+"/group"))
	})
}

func TestRootsPrivateFilesThatAreGivenOrAudited(t *testing.T) {
	eachAs(t, 0, bothWays[:1], func(s *scene) {
		dir := s.secrets()
		s.Plain("agentctl run --fail-on-denial -- cat /dev/stdin <" + dir + "/key")
		s.Allowed("", "cat "+dir+"/open "+dir+"/shut/a/file", "--audit-only")
		var waived []string
		for _, e := range harness.Rows[audit.Event](s.Case, "events", "--sandbox", s.Sandbox) {
			if e.Cause == policy.CauseNotPublic {
				waived = append(waived, e.Target)
			}
		}
		if len(waived) != 1 || waived[0] != dir+"/shut/a/file" {
			s.Errorf("these would have been refused: %q", waived)
		}
	})
}
