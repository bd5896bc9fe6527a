//go:build e2e

package conformance

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnOpenFileIsJudgedWhereItIsNow(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		s.Plain("mkdir kept")
		changeAfterMove := func(p *puppet, name string, want unix.Errno) {
			fd := p.must("openat", unix.AT_FDCWD, name, unix.O_WRONLY|unix.O_CREAT, 0o644)
			p.must("fchmod", fd, 0o600)
			s.Plain("mv " + name + " kept")
			s.expect("a file that was moved from outside", p.try("fchmod", fd, 0o755), want)
		}
		changeAfterMove(s.unconfined(), "plain", 0)
		changeAfterMove(s.confined(files{"protect": {"./kept"}}, ""), "confined", unix.EACCES)
	})
}
