package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// state is the state folder:
//
//	lock            held by the daemon
//	running         names the daemon's cgroup, until it stops cleanly
//	audit/          the log
//	bpf/            a BPF file system, for the pins
//	locks/          where brokers lock the names that they judge
//	sandboxes/ID/   a sandbox's record, its requests, the addresses that it has looked up, and its helpers' sockets
//	private/ID/     a sandbox's own folder, if its policy has one
type state struct {
	dir  string
	lock *os.File
}

// ErrLocked means that another daemon has the state folder.
var ErrLocked = errors.New("another agentd is using the state folder")

func openState(dir string) (*state, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &state{dir: glob.Resolve(dir)}
	// Users pass through to their sandboxes' private folders.
	if err := errors.Join(os.MkdirAll(s.dir, 0o755), os.MkdirAll(s.private(""), 0o711), os.MkdirAll(s.sandbox(""), 0o700)); err != nil {
		return nil, fmt.Errorf("make the state folder: %w", err)
	}
	var stat unix.Stat_t
	if err := unix.Stat(s.dir, &stat); err != nil || stat.Uid != 0 || stat.Mode&0o022 != 0 {
		return nil, fmt.Errorf("users other than root can change the state folder %s; give it to root, with mode 755", s.dir)
	}
	if s.lock, err = os.OpenFile(filepath.Join(s.dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	// A daemon that was just killed, or an attach that it started, may hold the lock a moment longer.
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != unix.EWOULDBLOCK {
			return s, err
		} else if time.Now().After(deadline) {
			return nil, fmt.Errorf("%w %s; stop it first, or use another --state-dir", ErrLocked, s.dir)
		}
	}
}

func (s *state) audit() string            { return filepath.Join(s.dir, "audit") }
func (s *state) locks() string            { return filepath.Join(s.dir, "locks") }
func (s *state) pins() string             { return filepath.Join(s.dir, "bpf") }
func (s *state) sandbox(id string) string { return filepath.Join(s.dir, "sandboxes", id) }
func (s *state) record(id string) string  { return filepath.Join(s.sandbox(id), "record.json") }
func (s *state) private(id string) string { return filepath.Join(s.dir, "private", id) }
func (s *state) running() string          { return filepath.Join(s.dir, "running") }

// findTree returns the folder's cgroups. A tree that an earlier version named after the path stays in use until
// it is torn down, but only if this folder's pins or sandboxes show that it is no other container's.
func (s *state) findTree() (cgroup.Tree, error) {
	tree, err := cgroup.Find(s.dir)
	if err != nil || tree.Exists() {
		return tree, err
	}
	earlier, err := cgroup.FindByPath(s.dir)
	if err != nil || !earlier.Exists() {
		return tree, err
	}
	holds := func(id string) bool { return earlier.Sandbox(id).Exists() }
	if bpf.Mounted(s.pins()) || slices.ContainsFunc(s.ids(), holds) {
		return earlier, nil
	}
	return tree, nil
}

// internal returns what no sandbox may touch.
func (s *state) internal() []string {
	return []string{s.audit(), s.pins(), s.locks(), s.sandbox(""), s.lock.Name(), s.running()}
}

// markRunning reports whether the last daemon failed to stop cleanly.
func (s *state) markRunning(own cgroup.Group) (crashed bool) {
	_, err := os.Stat(s.running())
	if err := os.WriteFile(s.running(), []byte(own), 0o600); err != nil { // a full disk must not keep sandboxes from being adopted
		slog.Error("cannot note that agentd runs; after a crash, what host tools have started would stay", "error", err)
	}
	return err == nil
}

// endCalls kills the host tools of the daemon that was last marked as running.
func (s *state) endCalls(tree cgroup.Tree) error {
	parent, _ := os.ReadFile(s.running()) // after a clean stop there are none
	return tree.Calls(cgroup.Group(parent)).End()
}

func (s *state) markStopped() error { return os.Remove(s.running()) }

// recordFormat is raised when an older daemon could misread a record or the requests beside it.
// A daemon reads every earlier format.
const recordFormat = 1

// record is all that the next daemon needs to take a sandbox over.
type record struct {
	Format    int       `json:"format"`
	ID        string    `json:"id"`
	Name      string    `json:"name,omitempty"`
	User      api.User  `json:"owner"`
	Workspace string    `json:"workspace"`
	Command   []string  `json:"command"`
	Created   time.Time `json:"created"`
	// Main is the command of `run`, with whose end the sandbox ends.
	Main *process `json:"main,omitempty"`
	// Origin is set for a tree that was attached under systemd.
	Origin *source `json:"origin,omitempty"`
	// Log is where its events start.
	Log      store.Position   `json:"log"`
	Limiters []cgroup.Limiter `json:"limiters,omitempty"`
	Rules    *policy.Rules    `json:"policy"`
	Plan     broker.Plan      `json:"plan"`
	// Terms are what its broker understands. That stays the one it started with, through upgrades.
	Terms policy.Terms `json:"terms,omitempty"`
	// Hidden is the plan's, if a change has set it. The plan itself is read without a lock, and stays.
	Hidden bool `json:"hidden,omitempty"`
	// Site is what the policy's paths are relative to.
	Site policy.Site `json:"site"`
	// Routes are the credentials that its proxy serves. Their values are only in that process.
	Routes []route `json:"routes,omitempty"`
	// Withheld are the variables of the optional credentials that it started without.
	Withheld []string `json:"withheld,omitempty"`
	// Digests are of the policy as it was written, and Change is a change that is under way.
	Digests policy.Digests `json:"digests"`
	Change  *change        `json:"change,omitempty"`
}

// process names a process across the reuse of its number.
type process struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started"`
}

// save writes a record atomically. It is not synced: a record means nothing after a reboot.
func (s *state) save(r *record) error {
	r.Format = recordFormat
	return saveJSON(s.record(r.ID), r)
}

func saveJSON[T any](name string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(name+".new", text, 0o600); err != nil {
		return fmt.Errorf("save the sandbox's record: %w", err)
	}
	return os.Rename(name+".new", name)
}

var errNewerFormat = errors.New("a newer agentd wrote it")

func (s *state) load(id string) (r record, err error) {
	text, err := os.ReadFile(s.record(id))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	switch {
	case r.Format > recordFormat:
		return record{}, fmt.Errorf("format %d: %w", r.Format, errNewerFormat)
	case err == nil && (r.ID != id || r.Rules == nil || r.Site.Workspace == "" || r.Digests == nil):
		err = errors.New("the record is incomplete")
	}
	return r, err
}

// ids lists the sandboxes that have left anything in the folder.
func (s *state) ids() (ids []string) {
	for _, dir := range []string{s.sandbox(""), s.private("")} {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			ids = append(ids, e.Name())
		}
	}
	return ids
}

// erase kills what is in a sandbox's cgroups and removes them, and then its folders.
func (s *state) erase(tree cgroup.Tree, id string, limiters []cgroup.Limiter) error {
	if err := tree.Erase(id); err != nil {
		return err
	}
	for _, l := range limiters {
		if err := l.Group.Remove(); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(s.private(id)), os.RemoveAll(s.sandbox(id)))
}
