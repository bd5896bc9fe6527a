package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/enter/attach"
	"github.com/agentd/agentd/internal/enter/inherit"
	"github.com/agentd/agentd/internal/enter/inject"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
)

// launchTimeout is how long a launched process has to confine itself.
const launchTimeout = time.Minute

// newcomer is a process that the caller may put in a sandbox.
type newcomer struct {
	*proc.Process
	caller  Caller
	mode    api.Mode
	owner   attach.Owner
	user    api.User
	rights  inherit.Rights
	command []string
	environ []string
}

// meet pins and checks the process that a request names. into is nil for a new sandbox.
func (m *Manager) meet(c Caller, r api.JoinRequest, into *Sandbox) (_ *newcomer, err error) {
	if r.Mode != "" && r.Mode != api.Attach && r.Mode != api.Launch {
		return nil, api.BadRequest.Errorf("unknown mode %q; use attach or launch", r.Mode)
	}
	gone := api.NotFound.Errorf("there is no process %d", r.PID)
	n := &newcomer{caller: c, mode: r.Mode}
	if n.Process, err = proc.Pin(r.PID); err != nil {
		if status, _ := proc.ReadStatus(r.PID); status.Int("Tgid") > 0 && status.Int("Tgid") != r.PID {
			return nil, api.BadRequest.Errorf("%d is a thread; name its process, %d", r.PID, status.Int("Tgid"))
		}
		return nil, gone
	}
	defer func() {
		if err != nil {
			n.Close()
		}
	}()
	status, err := proc.ReadStatus(r.PID)
	if err != nil {
		return nil, gone
	}
	n.user = userOf(status)
	n.rights = inherit.RightsOf(n.user.UID, status)
	n.owner = attach.Owner{UID: c.UID, GID: c.GID, ByRoot: c.UID == 0, Daemon: os.Getpid()}
	switch {
	case into != nil:
		n.owner.UID, n.owner.GID = into.User.UID, into.User.GID
	case c.UID == 0:
		n.owner.UID, n.owner.GID = n.user.UID, n.user.GID
	case n.user.UID != c.UID:
		return nil, api.Forbidden.Errorf("process %d belongs to %s; only root may confine another user's processes", r.PID, n.user.Name)
	}
	if n.owner.UID == m.brokerUID {
		return nil, api.Forbidden.Errorf("uid %d is the one that brokers run as, and could end them; use another", m.brokerUID)
	}
	if n.command = r.Command; n.command == nil {
		n.command, _ = proc.Strings(r.PID, "cmdline")
	}
	n.command = maskCommand(n.command)
	if n.owner.Launching = r.Mode == api.Launch && status.Int("PPid") == c.PID; !n.owner.Launching {
		n.environ, _ = proc.Strings(r.PID, "environ")
	}
	// Checked after the reads, so that they were of a process that the caller could have read.
	if err := n.owner.Admit(r.PID); errors.Is(err, inject.ErrGone) || !n.Alive() {
		return nil, gone
	} else if err != nil {
		return nil, api.Forbidden.Errorf("%v", err)
	}
	// A launcher is not stopped while it is moved, so it must be unable to become anyone else.
	if r.Mode == api.Launch && !hasNoNewPrivs(r.PID) {
		return nil, api.BadRequest.Errorf("process %d must set no_new_privs on all of its threads before it is launched", r.PID)
	}
	return n, nil
}

func hasNoNewPrivs(pid int) bool {
	threads, err := proc.Numbers(proc.Path(pid, "task"))
	for _, tid := range threads {
		if status, err := proc.ReadStatus(tid); err == nil && status.Int("NoNewPrivs") == 0 {
			return false
		}
	}
	return err == nil
}

// Join adds a process to the sandbox.
func (s *Sandbox) Join(c Caller, r api.JoinRequest) (api.Joined, error) {
	n, err := s.m.meet(c, r, s)
	if err != nil {
		return api.Joined{}, err
	}
	defer n.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return api.Joined{}, s.errOver()
	} else if s.work().Paused() {
		return api.Joined{}, api.Conflict.Errorf("sandbox %s is paused; resume it first", s.ID)
	}
	if err := s.admitLater(n); err != nil {
		return api.Joined{}, err
	}
	return s.join(n)
}

func (s *Sandbox) join(n *newcomer) (joined api.Joined, err error) {
	how := launch.Confinement{Landlock: s.Plan.Domain}
	if how.Seccomp, err = s.m.filters.build(broker.Matches(s.policy(), &s.Plan)); err != nil {
		return joined, err
	}
	op := "exec"
	if n.mode != api.Launch {
		op = "attach"
		joined.Warnings, err = s.attach(n, how)
		if err == nil {
			err = s.limitHelpers()
			s.endUnless(err, "its broker could not be held to its limits")
		}
	} else {
		joined.Confinement, joined.Environment = &how, s.environment()
		err = s.awaitListener(n)
	}
	if err != nil {
		return api.Joined{}, err
	}
	if !s.ready.Swap(true) {
		s.lifecycle("start", s.Workspace, s.describePolicy())
	}
	if !s.isMain(n.PID) {
		s.add(audit.Event{Facts: audit.Facts{Kind: audit.Lifecycle, Op: op, Verdict: audit.Info, Target: strconv.Itoa(n.PID), Detail: quote(n.command)}})
	}
	joined.Sandbox = s.Describe()
	return joined, nil
}

func (s *Sandbox) isMain(pid int) bool { return s.Main != nil && s.Main.PID == pid }

// launcher is a process that has been admitted, and has yet to hand over its listener.
type launcher struct {
	*proc.Process
	timeout *time.Timer
}

// awaitListener gives a launcher its time, and kills it if it is still not confined after that.
func (s *Sandbox) awaitListener(n *newcomer) error {
	p, err := proc.Pin(n.PID)
	if err != nil || !n.Alive() {
		if err == nil {
			p.Close()
		}
		return api.NotFound.Errorf("process %d has ended", n.PID)
	}
	l := &launcher{Process: p}
	l.timeout = time.AfterFunc(launchTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.launchers[p.PID] == l {
			s.dropLauncher(l, true)
		}
	})
	if old := s.launchers[p.PID]; old != nil {
		s.dropLauncher(old, false)
	}
	s.launchers[p.PID] = l
	return nil
}

func (s *Sandbox) dropLauncher(l *launcher, kill bool) {
	if kill {
		_ = l.Signal(unix.SIGKILL) // it may have ended
	}
	l.timeout.Stop()
	l.Close()
	delete(s.launchers, l.PID)
}

// Listen completes a launch: it gives the process's seccomp listener to the broker, and moves it in.
func (s *Sandbox) Listen(r api.ListenerRequest) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.launchers[r.PID]
	if l == nil {
		return api.Conflict.Errorf("process %d is not being launched into sandbox %s", r.PID, s.ID)
	}
	defer func() { s.dropLauncher(l, err != nil) }()
	fd, err := l.File(r.FD)
	if err != nil {
		return api.BadRequest.Errorf("descriptor %d of process %d: %v", r.FD, r.PID, err)
	}
	defer unix.Close(fd)
	if name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd)); name != "anon_inode:seccomp notify" {
		return api.BadRequest.Errorf("descriptor %d of process %d is not a seccomp listener", r.FD, r.PID)
	}
	if err := s.broker.Listen(fd); err != nil {
		return fmt.Errorf("%w: %s", err, broker.LastWords(s.dir()))
	}
	// The cgroup and its limits come last, so that the launcher's own threads do not count against them.
	for _, d := range s.m.tree.Destinations(s.work(), s.Limiters) {
		if err := l.moveTo(d); err != nil {
			return fmt.Errorf("move the command into %s: %w", d.Group, err)
		}
	}
	if s.overtime { // it was not there for the SIGTERM, and has nothing to wind up
		return l.Signal(unix.SIGKILL)
	}
	if err := s.applyLimits(); err != nil {
		return err
	}
	return s.limitHelpers()
}

// moveTo has to name the launcher by its number, which a stranger could get the moment it has gone.
func (l *launcher) moveTo(d cgroup.Destination) error {
	if !l.Alive() {
		return unix.ESRCH
	}
	undo, err := d.Take(l.PID)
	if err != nil || l.Alive() {
		return err
	}
	if moved, _ := d.Group.Processes(); slices.Contains(moved, l.PID) {
		return errors.Join(unix.ESRCH, undo())
	}
	return unix.ESRCH
}
