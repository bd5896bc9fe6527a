package sandbox

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/helper/tether"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
)

// makeGroups makes a sandbox's cgroups, beneath the network programs.
func (s *Sandbox) makeGroups() error {
	m := s.m
	m.treeMu.Lock()
	defer m.treeMu.Unlock()
	if _, err := m.tree.ID(); err != nil {
		if err := m.tree.Create(); err != nil {
			return err
		}
	}
	for _, g := range []cgroup.Group{s.group, s.work(), s.helpers()} {
		if err := g.Create(); err != nil {
			return err
		}
	}
	// A slice that is stopped takes the programs with it, and comes back bare. This is asked last: a
	// tree cannot be replaced without the groups that were just made.
	id, err := m.tree.ID()
	if err != nil || id == m.treeID {
		return err
	}
	if err := m.kernel.Guard(string(m.tree.Group)); err != nil {
		return fmt.Errorf("put the network programs on %s: %w", m.tree.Group, err)
	}
	m.firewall.Move(id)
	m.treeID = id
	return nil
}

// source is the unit that an attached tree came from, and the tether that stands in for it there.
type source struct {
	Unit   string  `json:"unit"`
	Tether process `json:"tether"`
}

// tie leaves a tether in the unit of a process that is about to be attached. A launched one needs
// none: agentctl stays behind, passes signals on, and takes the command with it if it is killed.
func (s *Sandbox) tie(first *newcomer) error {
	tree := s.m.tree
	if !tree.InSystemd() || first.mode == api.Launch {
		return nil
	}
	groups, err := proc.Cgroups(first.PID)
	if err != nil || !first.Alive() {
		return api.NotFound.Errorf("process %d has ended", first.PID)
	}
	unit := cgroup.Unit(groups[""])
	if unit == "" {
		return nil
	}
	p, err := tether.Start(s.m.broker.File(), tree, s.helpers(), s.work(), s.User.UID, s.User.GID)
	if err != nil {
		return err
	}
	defer p.Close()
	s.Origin = &source{Unit: unit, Tether: process{PID: p.PID}}
	if s.Origin.Tether.Started, err = proc.Stat(p.PID, proc.StatStartTime); err == nil {
		_, err = tree.Destinations(cgroup.Group(tree.Mount()).Child(groups[""]), nil)[0].Take(p.PID)
	}
	if err != nil {
		return fmt.Errorf("leave a process in %s, so that stopping it ends the sandbox: %w", unit, err)
	}
	return nil
}

// untie ends the tether, which would wait a long time if nothing was attached after all.
func (s *Sandbox) untie() {
	if s.Origin == nil {
		return
	}
	if p, err := proc.PinStarted(s.Origin.Tether.PID, s.Origin.Tether.Started); err == nil {
		_ = p.Signal(unix.SIGKILL) // it may have ended
		p.Close()
	}
}

// whyBrokerWent words the end of a sandbox whose broker has gone.
func (s *Sandbox) whyBrokerWent(lastWords string) string {
	if s.m.tree.Stopped(s.ID) {
		return "The sandbox was ended because its scope was stopped."
	} else if lastWords != "" {
		lastWords = " " + lastWords
	}
	return "The sandbox was ended because its broker died." + lastWords
}
