package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/daemon/view"
	"github.com/agentd/agentd/internal/daemon/view/mirror"
	"github.com/agentd/agentd/internal/enter/door"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// openViews leaves a daemon that cannot install the door able to adopt, to attach, and to run under view: shared.
func (m *Manager) openViews() {
	m.views = &view.Host{Dir: m.folder.View(), Layers: m.Layers}
	m.installDoor()
}

func (m *Manager) installDoor() {
	m.noDoor = os.MkdirAll(m.views.Dir, 0o755)
	if m.noDoor == nil {
		m.door, m.noDoor = door.Install(m.folder.Door())
	}
}

// findDoor returns nil if there is none, and why. A disk that was full when the daemon started may have room by now.
func (m *Manager) findDoor() (*door.Door, error) {
	m.doorMu.Lock()
	defer m.doorMu.Unlock()
	if errors.Is(m.noDoor, syscall.ENOSPC) && m.alive.Err() == nil {
		m.installDoor()
	}
	return m.door, m.noDoor
}

func (m *Manager) removeDoor() error {
	m.doorMu.Lock()
	defer m.doorMu.Unlock()
	return door.Remove(m.folder.Door())
}

// Door says which program a launch starts with. A container has none, and gets no view.
func (m *Manager) Door(c api.Caller) api.Door {
	if c.Container() != "" {
		return api.Door{}
	}
	found, err := m.findDoor()
	if err != nil {
		return api.Door{Error: err.Error()}
	}
	return api.Door{Program: found.Path}
}

// waitsInDoor reports whether a process runs this daemon's door.
func (m *Manager) waitsInDoor(pid int) bool {
	found, err := m.findDoor()
	return err == nil && found.Holds(pid)
}

func (s *Sandbox) openDoor(n *candidate, namespaces ...int) error {
	found, err := s.m.findDoor()
	if err == nil {
		err = found.Open(n.Process, n.door, s.files.Discard, namespaces...)
	}
	if err != nil {
		return api.BadRequest.Errorf("%v", err)
	}
	return nil
}

// viewMode decides for a new sandbox. A process that does not come through the door cannot enter a view, and gets the
// rules for an attached one. So does one with mounts of its own, which it would leave.
func viewMode(first *candidate, rules *policy.Rules) policy.ViewMode {
	hasNoDoor := first.mode != api.Launch || first.door == 0 && first.noView == nil
	if rules.SharedView || hasNoDoor || first.container.Exists() {
		return policy.ViewShared
	}
	return policy.ViewOwn
}

func noView(cause error) error {
	const remedy = "mend that, or do without a view: put `view: shared` in the policy"
	failure := api.BadPolicy.Errorf("%v; %s", cause, remedy)
	failure.Remedy = remedy
	return failure
}

// explainView gives the failure to build a view its remedy.
func explainView(err error) error {
	if undrafted, ok := errors.AsType[*view.DraftError](err); ok {
		failure := api.BadPolicy.Errorf("%v; %s", undrafted, insteadOfDraft)
		failure.Remedy = insteadOfDraft
		return failure
	}
	if unbuilt, ok := errors.AsType[*view.Error](err); ok {
		return noView(unbuilt)
	}
	return err
}

// startInView starts the broker, in a new view if the sandbox is to have one, and lets the first process follow it.
func (s *Sandbox) startInView(first *candidate) (starting *broker.Starting, err error) {
	start := func() (err error) {
		starting, err = s.helpers.startBroker(first.rights.Capabilities)
		return err
	}
	switch {
	case s.record.Site.View != policy.ViewOwn:
		err = start()
	case first.noView != nil:
		err = &view.Error{Cause: first.noView}
	default:
		s.view, err = s.m.views.Create(s.record.User.Identity(), start)
	}
	if err != nil {
		return nil, explainView(err)
	}
	if err := s.letIn(first); err != nil {
		return nil, errors.Join(err, starting.Close())
	}
	return starting, nil
}

// letIn opens the door that a process waits in. The process has been checked by now: joining a mount namespace would
// take it out of a chroot.
func (s *Sandbox) letIn(n *candidate) error {
	switch {
	case s.view == nil && n.door == 0:
		return nil
	case s.view == nil:
		return s.openDoor(n)
	case n.noView != nil:
		return api.Forbidden.Errorf("the command cannot enter the sandbox's view: %v; "+
			"mend that, or start the sandbox with `view: shared` in its policy", n.noView)
	case n.door == 0:
		return api.Conflict.Errorf("sandbox %s has a view of its own, which a running process cannot enter; "+
			"use agentctl exec, or start the sandbox with `view: shared` in its policy", s.record.ID)
	}
	s.view.Refresh()
	return s.view.Namespaces(func(mounts, ipc int) error { return s.openDoor(n, mounts, ipc) })
}

// furnishing waits for a view's mounts. It may be called more than once.
type furnishing func() (view.Furnished, error)

// startFurnishing mounts what the bound policy asks for. That may wait for a file system of the user's.
func (s *Sandbox) startFurnishing(drafts []view.Draft) furnishing {
	if s.view == nil {
		return func() (view.Furnished, error) { return view.Furnished{}, nil }
	}
	p, home := s.policy(), s.record.Site.Home
	where := view.Site{Workspace: s.record.Workspace, Scratch: filepath.Join(s.helpers.dir, "scratch"), Drafts: drafts}
	furnish := sync.OnceValues(func() (view.Furnished, error) {
		return userfs.Do(s.life.alive, s.files, func() (view.Furnished, error) {
			where.Home = glob.Resolve(home)
			return s.view.Furnish(p.View(), where)
		})
	})
	go furnish() //nolint:errcheck // whoever waits gets the result
	return furnish
}

// completeView adds to a furnished view what depends on the plan, and starts to keep it up to date.
func (s *Sandbox) completeView(furnished furnishing) (warnings []string, err error) {
	done, err := furnished()
	s.record.Overlays = done.Overlays
	if spares := s.record.Plan.Spares; err == nil && spares != "" {
		err = s.view.Do(func() error { return mirror.MakeSpares(spares) })
	}
	if err != nil {
		return nil, explainView(err)
	}
	uncopied, err := s.keepView()
	return append(done.Warnings, uncopied...), err
}

// adoptView finds the view through the broker, which has kept it alive.
func (s *Sandbox) adoptView() (err error) {
	if s.record.Site.View != policy.ViewOwn {
		return nil
	}
	pids, _ := s.groups.broker.Processes()
	if len(pids) == 0 {
		return nil // resume ends a sandbox that lacks its broker
	}
	s.view, err = s.m.views.Adopt(s.record.User.Identity(), s.record.Workspace, pids[0], s.record.Overlays)
	if err != nil {
		return fmt.Errorf("its view cannot be found: %w", err)
	}
	return nil
}
