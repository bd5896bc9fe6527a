//go:build e2e

package conformance

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// mode is a way into a sandbox. Hiding files, even ones that a test never touches, changes how an
// engine may have to judge every open.
type mode struct {
	name             string
	attached, hiding bool
}

var (
	bothWays = []mode{{"launched", false, false}, {"attached", true, false}}
	hiding   = []mode{{"launched hiding", false, true}, {"attached hiding", true, true}}
	allModes = slices.Concat(bothWays, hiding)
	// mixed is for what has little to do with hiding, and for short runs.
	mixed = []mode{bothWays[0], hiding[1]}
)

// scene is one test in one mode.
type scene struct {
	*harness.Case
	mode
	// flags are those that the last sandbox got.
	flags []string
	// beforeAttach, if set, prepares a puppet that is about to be attached.
	beforeAttach func(*puppet)
	// init is the first process of its container, once it has one.
	init int
}

func each(t *testing.T, modes []mode, test func(*scene)) { eachAs(t, rig.UID, modes, test) }

func eachAs(t *testing.T, uid int, modes []mode, test func(*scene)) {
	t.Parallel()
	inModes(t, uid, modes, test)
}

// inViews is each for a test of what a view does.
func inViews(t *testing.T, modes []mode, test func(*scene)) {
	each(t, modes, func(s *scene) {
		s.needsView()
		test(s)
	})
}

// flooding is each for a test that makes more events than can be kept. Sandboxes share the kernel's
// buffer, so it does not run beside the tests that look for theirs.
func flooding(t *testing.T, modes []mode, test func(*scene)) { inModes(t, rig.UID, modes, test) }

func inModes(t *testing.T, uid int, modes []mode, test func(*scene)) {
	if testing.Short() && len(modes) > len(mixed) {
		modes = mixed
	}
	// In CI the two guests of an engine share out each test's modes.
	if half, err := strconv.Atoi(os.Getenv("HALF")); err == nil {
		modes = modes[(half+len(t.Name()))%len(modes):][:1]
	}
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			test(&scene{Case: harness.NewAs(t, uid), mode: m})
		})
	}
}

// program has a folder to itself, so that allowing it is no rule for a single file.
var program = sync.OnceValues(func() (string, error) {
	if err := os.Mkdir(filepath.Join(harness.Rig.Bin, "puppet"), 0o755); err != nil {
		return "", err
	}
	return harness.Rig.Install("/proc/self/exe", "puppet/puppet")
})

// unconfined starts a puppet outside any sandbox.
func (s *scene) unconfined() *puppet {
	s.Helper()
	path, err := program()
	s.Must(err)
	return s.startPuppet(s.Command(path, "puppet"))
}

// files is that section of a policy.
type files map[string][]string

// confined starts a puppet under a policy made of file rules and more YAML.
func (s *scene) confined(rules files, more string) *puppet {
	s.Helper()
	path, err := program()
	s.Must(err)
	all := files{}
	maps.Copy(all, rules)
	all["read"] = append(slices.Clone(all["read"]), filepath.Dir(path))
	if s.hiding {
		all["deny"] = append(slices.Clone(all["deny"]), "**/.env")
	}
	section, err := json.Marshal(all)
	s.Must(err)
	s.flags = s.Flags("files: " + string(section) + "\n" + more)
	if !s.attached {
		return s.startPuppet(s.Ctl(slices.Concat([]string{"run"}, s.flags, []string{"--", path, "puppet"})...))
	}
	p := s.unconfined()
	if s.beforeAttach != nil {
		s.beforeAttach(p)
	}
	s.OK(s.Ctl(append([]string{"attach", fmt.Sprint(p.pid)}, s.flags...)...))
	return p
}

// sandbox returns the last sandbox, while it runs.
func (s *scene) sandbox() api.Sandbox {
	s.Helper()
	list := harness.Rows[api.Sandbox](s.Case, "ps")
	i := slices.IndexFunc(list, func(b api.Sandbox) bool { return b.Name == s.Sandbox })
	if i < 0 {
		s.Fatalf("%s is not among %v", s.Sandbox, list)
	}
	return list[i]
}

// expect fails the test unless got is one of the wanted results, of which 0 is success.
func (s *scene) expect(what string, got unix.Errno, wanted ...unix.Errno) {
	s.Helper()
	if !slices.Contains(wanted, got) {
		s.Errorf("%s: got %q, want one of %q", what, got, wanted)
	}
}

// sought describes an event. An empty op matches any, and a target that ends in * is a prefix.
type sought struct {
	kind       audit.Kind
	verdict    audit.Verdict
	op, target string
}

func (w sought) matches(e audit.Event) bool {
	prefix, open := strings.CutSuffix(w.target, "*")
	return e.Kind == w.kind && e.Verdict == w.verdict && (w.op == "" || e.Op == w.op) &&
		(e.Target == w.target || open && strings.HasPrefix(e.Target, prefix))
}

// recorded waits until the last sandbox has each of the events, and returns all that it has.
func (s *scene) recorded(wanted ...sought) (events []audit.Event) {
	s.Helper()
	defer func() {
		if len(wanted) > 0 {
			s.Logf("missing: %v", wanted)
		}
	}()
	s.Until("events", func() bool {
		events = harness.Rows[audit.Event](s.Case, "events", "--sandbox", s.Sandbox)
		wanted = slices.DeleteFunc(wanted, func(w sought) bool { return slices.ContainsFunc(events, w.matches) })
		return len(wanted) == 0
	})
	return events
}

func (s *scene) path(name string) string { return filepath.Join(s.Workspace, name) }

// tree makes the user's files in a folder: "name", "folder/" or "link -> target".
func (s *scene) tree(dir string, entries ...string) {
	s.Helper()
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		path := s.path(filepath.Join(dir, name))
		s.folder(filepath.Dir(path))
		switch {
		case isLink:
			s.Must(errors.Join(os.Symlink(target, path), os.Lchown(path, s.UID, s.UID)))
		case strings.HasSuffix(name, "/"):
			s.folder(path)
		default:
			s.Must(errors.Join(os.WriteFile(path, []byte(name), 0o644), os.Chown(path, s.UID, s.UID)))
		}
	}
}

func (s *scene) folder(path string) {
	s.Helper()
	if _, err := os.Lstat(path); err != nil {
		s.folder(filepath.Dir(path))
		s.Must(errors.Join(os.Mkdir(path, 0o755), os.Chown(path, s.UID, s.UID)))
	}
}

// past is later than every time that a test sets, and earlier than now.
const past = 1_000_000

// snapshot describes all that a call could have changed in a folder.
func (s *scene) snapshot(dir string) string {
	s.Helper()
	var b strings.Builder
	root := s.path(dir)
	s.Must(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		var stat unix.Statx_t
		if err := unix.Statx(cwd, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &stat); err != nil {
			return err
		}
		fmt.Fprintf(&b, "%q %o %d:%d links %d flags %x", path[len(root):], stat.Mode, stat.Uid, stat.Gid, stat.Nlink,
			stat.Attributes&unix.STATX_ATTR_NODUMP)
		if stat.Mtime.Sec < past {
			fmt.Fprintf(&b, " changed %d.%09d", stat.Mtime.Sec, stat.Mtime.Nsec)
		}
		var value [64]byte
		if n, err := unix.Lgetxattr(path, attribute, value[:]); err == nil {
			fmt.Fprintf(&b, " attribute %q", value[:n])
		}
		var text []byte
		if entry.Type().IsRegular() {
			text, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		fmt.Fprintf(&b, " %q\n", string(text)+target)
		return err
	}))
	return b.String()
}

const attribute = "user.test"

// refusals shows that each script fails in p, and then that each works unconfined.
func (p *puppet) refusals(scripts ...string) {
	p.Helper()
	for _, script := range scripts {
		if r := p.sh(script); r.Value == 0 || strings.Contains(r.Output, harness.Secret) {
			p.Errorf("%q was not refused:\n%s", script, r.Output)
		}
	}
	p.Plain("(" + strings.Join(scripts, ")\n(") + ")")
}
