//go:build e2e

package conformance

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/harness"
)

// arenas is how many random policies share a sandbox, each for a folder of its own.
const arenas = 6

func randomPath(r *rand.Rand, parts ...string) string {
	path := pick(r, parts...)
	for range r.IntN(3) {
		path += "/" + pick(r, parts...)
	}
	return path
}

func randomRules(r *rand.Rand, hide bool) files {
	rules, kinds := files{}, []string{"protect", "no_delete", "except"}
	if hide {
		kinds = append(kinds, "deny", "deny")
	}
	for arena := range arenas {
		for range 2 + r.IntN(3) {
			kind := pick(r, kinds...)
			rules[kind] = append(rules[kind], fmt.Sprintf("./%d/%s%s",
				arena, pick(r, "", "", "**/"), randomPath(r, "a", "b", "c", "a", "b", "c", "*", "[ab]")))
		}
	}
	return rules
}

// compile makes what the last sandbox's policy means.
func (s *scene) compile() *policy.Policy {
	s.Helper()
	request := &policy.Spec{Policy: s.flags[slices.Index(s.flags, "--policy")+1]}
	s.Must(request.ReadFiles())
	rules, err := policy.Parse(request, nil)
	s.Must(err)
	rules, _, err = rules.Bind(policy.Site{
		Workspace: s.Workspace, Home: s.Home, AccountHome: s.Home, UID: uint32(s.UID),
	})
	s.Must(err)
	compiled, err := policy.Compile(rules)
	s.Must(err)
	return compiled
}

// model predicts verdicts from the policy and the file system as it is.
type model struct {
	*puppet
	policy *policy.Policy
	random *rand.Rand
	// held are descriptors that grant nothing by themselves.
	held []int
}

// entry returns the resolved path of a name itself, and its type if it exists.
func entry(name string) (path string, kind fs.FileMode, exists bool) {
	path = filepath.Join(glob.Resolve(filepath.Dir(name)), filepath.Base(name))
	info, err := os.Lstat(path)
	if err != nil {
		return path, 0, false
	}
	return path, info.Mode().Type(), true
}

func (m *model) may(op policy.Op, path string) bool { return m.policy.File(op, path).Allowed }

func (m *model) mayOpen(path string, flags int) bool {
	_, kind, exists := entry(path)
	return m.may(policy.Read, path) && (flags == unix.O_RDONLY || m.may(policy.Write, path)) &&
		(flags&unix.O_TRUNC == 0 || !exists || !kind.IsRegular() || m.may(policy.Delete, path))
}

// step makes a random call in an arena, and says whether the policy allows it.
func (m *model) step(arena string) (c sys, errno unix.Errno, allowed bool) {
	r := m.random
	a, b := filepath.Join(arena, randomPath(r, "a", "b", "c")), filepath.Join(arena, randomPath(r, "a", "b", "c"))
	from, kind, _ := entry(a)
	to, otherKind, taken := entry(b)
	flags := pick(r, unix.O_RDONLY, unix.O_WRONLY, unix.O_RDWR|unix.O_CREAT, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
	switch r.IntN(13) {
	case 0, 1:
		c, allowed = opening(a, flags), m.mayOpen(glob.Resolve(a), flags)
	case 2:
		c, allowed = call("mkdirat", cwd, a, 0o755), m.policy.Create(from, fs.ModeDir).Allowed
	case 3:
		c, allowed = call("symlinkat", b, cwd, a), m.policy.Create(from, fs.ModeSymlink).Allowed
	case 4:
		c, allowed = call("unlinkat", cwd, a, pick(r, 0, unix.AT_REMOVEDIR)), m.policy.Remove(from, kind).Allowed
	case 5, 6:
		c = call("renameat2", cwd, a, cwd, b, 0)
		allowed = m.policy.Rename(from, to, kind).Allowed && (!taken || m.policy.Remove(to, otherKind).Allowed)
	case 7:
		c = exchange(a, b)
		allowed = m.policy.Rename(from, to, kind).Allowed && m.policy.Rename(to, from, otherKind).Allowed
	case 8:
		c, allowed = call("linkat", cwd, a, cwd, b, 0), m.policy.Link(from, to, kind).Allowed
	case 9:
		c, allowed = call("truncate", a, 0), m.may(policy.Delete, glob.Resolve(a))
	case 10:
		c, allowed = call("fchmodat", cwd, a, pick(r, 0o700, 0o755)), m.may(policy.Write, glob.Resolve(a))
	case 11: // a temp file, which then gets a name
		unnamed := glob.Resolve(filepath.Dir(a)) + "/#1"
		c = opening(filepath.Dir(a), unix.O_TMPFILE|unix.O_RDWR)
		errno = m.using(c, func(fd int) unix.Errno {
			return m.try("linkat", cwd, fmt.Sprint("/proc/self/fd/", fd), cwd, b, unix.AT_SYMLINK_FOLLOW)
		})
		return c, errno, m.may(policy.Write, unnamed) && m.policy.Link(unnamed, to, 0).Allowed
	default: // a file that may have been moved or deleted since it was found
		if found := m.do(opening(a, unix.O_PATH)); found.Errno == 0 {
			m.held = append(m.held, found.Value)
		}
		fd := pick(r, m.held...)
		path, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", m.pid, fd))
		m.Must(err)
		path, flags = strings.TrimSuffix(path, " (deleted)"), flags&^unix.O_TRUNC
		c, allowed = opening(fmt.Sprint("/proc/self/fd/", fd), flags), m.mayOpen(path, flags)
	}
	if c.Opens {
		return c, m.using(c, nil), allowed
	}
	return c, m.do(c).Errno, allowed
}

// Under random policies, random calls get the verdicts of package policy. The user owns every file,
// on one file system, so only the sandbox can cause EACCES or EXDEV.
func TestModel(t *testing.T) {
	each(t, allModes, func(s *scene) {
		refusals, successes := 0, 0
		for round := range harness.Scale(4, 1) {
			r := random(round<<16 | len(s.name)<<8 | int(s.name[0]))
			s.Workspace = filepath.Join(s.Home, fmt.Sprint("round-", round))
			for arena := range arenas {
				s.tree(fmt.Sprint(arena), "a/a/a", "a/a/b", "a/b/c", "a/c", "b/a", "b/b/", "b/c/a", "c/a/", "c/b")
			}
			rules := randomRules(r, s.hiding)
			m := &model{puppet: s.confined(rules, ""), policy: s.compile(), random: r}
			m.held = []int{m.must("openat", cwd, ".", unix.O_PATH)}
			for i := range arenas * harness.Scale(120, 20) {
				c, errno, allowed := m.step(s.path(fmt.Sprint(i % arenas)))
				refused := errno == unix.EACCES || errno == unix.EXDEV
				switch {
				case allowed && refused, !allowed && errno == 0:
					s.Fatalf("round %d, step %d: %v: got %q, but allowed is %v under %v",
						round, i, c, errno, allowed, rules)
				case refused:
					refusals++
				case errno == 0:
					successes++
				}
			}
		}
		if refusals == 0 || successes == 0 {
			s.Errorf("%d calls were refused and %d worked; the test needs both", refusals, successes)
		}
	})
}
