//go:build e2e

package conformance

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// A file may take a name that a folder may not, since the folder could hold a protected name. One
// sandbox keeps changing which of the two the other is about to move.
func TestSandboxesCannotRaceEachOthersRenames(t *testing.T) {
	flooding(t, bothWays[:1], func(s *scene) {
		s.tree(".", "moved", "other/hooks/planted")
		rules := files{"protect": {"./repo/hooks"}}
		swap := loop{Threads: 1, Rounds: harness.Scale(1000, 30), Use: []sys{exchange("moved", "other")}}
		move := loop{Threads: 1, Rounds: swap.Rounds / 2, Use: []sys{rename("moved", "repo"), rename("repo", "moved")}}
		mover, swapper := s.confined(rules, ""), s.confined(rules, "")
		moved, refused := 0, 0
		s.Until("the rename to go both ways", func() bool {
			s.Must(swapper.orders.Encode(order{Loop: &swap}))
			tallies := mover.ask(order{Loop: &move}).Tallies
			swapper.await()
			if _, err := os.Stat(s.path("repo/hooks/planted")); err == nil { // it could not be moved away again
				s.Fatalf("a folder was moved to a protected place: %v", tallies)
			}
			moved += tallies[0].Errnos[0]
			refused += tallies[0].Errnos[unix.EACCES]
			return min(moved, refused) >= harness.Scale(500, 5)
		})
		s.Plain("if [ -d moved ]; then mv moved repo; else mv other repo; fi; test -e repo/hooks/planted")
	})
}

func TestAFrozenMountHoldsUpOnlyItself(t *testing.T) {
	const freeze, thaw = 0xc0045877, 0xc0045878 // FIFREEZE, FITHAW
	each(t, bothWays, func(s *scene) {
		s.mountImage("frozen", "ext4")
		s.Must(os.Chown(s.path("frozen"), s.UID, s.UID))
		s.tree(".", "frozen/old", "a/")
		top, err := os.Open(s.path("frozen"))
		s.Must(err)
		defer top.Close()
		p := s.confined(nil, "")
		socket := p.socket(unix.SOCK_STREAM)

		s.Must(unix.IoctlSetInt(int(top.Fd()), freeze, 0))
		defer unix.IoctlSetInt(int(top.Fd()), thaw, 0) //nolint:errcheck // it has been thawed unless the test failed
		var waiting []int
		for _, c := range []sys{
			call("mkdirat", cwd, "frozen/new", 0o700), rename("frozen/old", "frozen/moved"),
			to("bind", socket, "frozen/socket"),
		} {
			waiting = append(waiting, p.begin(c))
		}
		p.allows(rename("a", "b"), call("mkdirat", cwd, "c", 0o700), to("bind", p.socket(unix.SOCK_STREAM), "c/socket"))
		s.Must(unix.IoctlSetInt(int(top.Fd()), thaw, 0))
		for _, thread := range waiting {
			s.expect("a call that waited for the thaw", p.finish(thread), 0)
		}
	})
}
