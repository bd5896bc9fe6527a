package mirror

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/policy"
)

// lookAgain is how soon a change is found that inotify does not report: a new mount, a folder that is put in the
// place of a granted one, or what another host does on a network file system.
const lookAgain = 2 * time.Second

// Set is one sandbox's mirrors. It costs nothing until it is first used.
type Set struct {
	// Dir is the view's tmpfs, and Inside runs a function as root in the view.
	Dir    string
	Inside func(func() error) error

	Workspace string
	Files     *userfs.Files
	Follower  *follow.Follower
	// Alive ends when the sandbox or the daemon starts to stop.
	Alive context.Context

	// Announce tells the broker which folders are mirrored, each with the stage of its spare.
	Announce  func(stages map[string]string) error
	Processes func() ([]int, error)
	// Still runs a function while the sandbox's processes stand still.
	Still func(func())
	// OnMoved is to call [Set.Show] again, in its turn.
	OnMoved func()
	Warn    func(sentence string)

	mu sync.Mutex
	// root is the view's, and nil until the set is first used.
	root, tmpfs *os.File
	rules       *Rules
	groups      []group
	// missing are the paths in rules that led to no folder.
	missing   []string
	putBack   []putBack
	lastSpare int
	wake      chan struct{}
}

// Rules say what is to be mirrored, and what of it may show.
type Rules struct {
	// Folders are resolved paths, none of which lies in another.
	Folders []string
	Policy  *policy.Policy
	UID     uint32
	// Roots are the folders that Landlock allows anyway.
	Roots []string

	// covers are the paths at which the view has, or may come to have, a mount of its own.
	covers []string
}

// Show makes the mirrors those that rules ask for. It returns why each folder that cannot be mirrored cannot. A path
// that leads to no folder is mirrored once it does. After an error, something may be readable that should not be.
func (s *Set) Show(rules *Rules) (refused map[string]error, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules, s.missing = rules, nil
	for _, cover := range rules.Policy.View().Covers {
		rules.covers = append(rules.covers, cover.Path)
	}
	unwanted := func(g group) bool { return !slices.Contains(rules.Folders, g.folder()) || s.hasMoved(g) }
	if err := s.dismantleIf(unwanted); err != nil {
		return nil, err
	}
	s.release()
	s.refreshAll()
	refused = map[string]error{}
	for _, folder := range rules.Folders {
		if slices.ContainsFunc(s.groups, func(g group) bool { return g.folder() == folder }) {
			continue
		}
		err := s.build(folder)
		if errors.Is(err, errNoFolder) {
			s.missing = append(s.missing, folder)
		} else if err != nil {
			refused[folder] = err
		}
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return refused, nil
}

// Withdraw takes away the mirrors of the folders that match, until the next [Set.Show].
func (s *Set) Withdraw(matches func(folder string) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dismantleIf(func(g group) bool { return matches(g.folder()) })
}

// WarnBroker must precede a change of the view's real paths, after which a process may be in a folder that another
// mount covers.
func (s *Set) WarnBroker() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.startOnce(); err != nil {
		return err
	}
	return s.announce()
}

func (s *Set) startOnce() error {
	if s.root != nil {
		return nil
	}
	err := s.start()
	if s.root != nil {
		s.wake = make(chan struct{}, 1)
		go s.follow()
	}
	return err
}

func (s *Set) dismantleIf(unwanted func(group) bool) error {
	if err := s.startOnce(); err != nil {
		return err
	}
	for _, g := range slices.Clone(s.groups) {
		if !unwanted(g) {
			continue
		}
		if err := s.dismantle(g); err != nil {
			return fmt.Errorf("take %s away again: %w", g.folder(), err)
		}
	}
	return nil
}

// hasMoved reports whether a granted folder has been renamed or removed, and its spare with it.
func (s *Set) hasMoved(g group) bool { return !s.leadsTo(g.folder(), g[0].shown) }

func (s *Set) watch(folder *os.File) (stop func(), err error) {
	return s.Follower.Watch(descriptor(folder), follow.Entries|follow.Attributes, s.wake)
}

// follow keeps the mirrors up to date for as long as this daemon has the sandbox.
func (s *Set) follow() {
	for {
		select {
		case <-s.Alive.Done():
			s.close()
			return
		case <-s.wake:
		case <-s.nextLook():
		}
		started := time.Now()
		if moved := s.catchUp(); moved {
			s.OnMoved()
		}
		time.Sleep(min(time.Since(started), lookAgain)) // a busy folder gets half a processor at most
	}
}

// nextLook is nil while there is nothing to look at.
func (s *Set) nextLook() <-chan time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.groups) == 0 && len(s.missing) == 0 {
		return nil
	}
	return time.After(lookAgain)
}

// catchUp refreshes the mirrors, and reports whether a granted folder has come or gone.
func (s *Set) catchUp() (moved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refreshAll()
	return slices.ContainsFunc(s.groups, s.hasMoved) || slices.ContainsFunc(s.missing, s.isFolder)
}

func (s *Set) isFolder(name string) bool {
	folder, err := s.open(name)
	folder.Close()
	return err == nil
}

func (s *Set) refreshAll() {
	if s.rules == nil { // they were taken over just now
		return
	}
	for _, m := range slices.Concat(s.groups...) {
		err := s.refresh(m)
		if err != nil && !m.warned && s.Alive.Err() == nil {
			s.Warn(fmt.Sprintf("The sandbox may not see %s as it is now: %v. Start a new sandbox that allows it.",
				m.folder, err))
		}
		m.warned = m.warned || err != nil
	}
}

// close leaves the mounts to the view, with which they go, or to the next daemon.
func (s *Set) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range slices.Concat(s.groups...) {
		m.close()
	}
	closeAll([]*os.File{s.root, s.tmpfs})
}
