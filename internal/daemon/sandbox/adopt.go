package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/netfilter"
)

// remains lists every sandbox that has a cgroup or a folder.
func remains(s *state, tree cgroup.Tree) []string {
	ids := slices.Concat(s.ids(), tree.Sandboxes())
	slices.Sort(ids)
	return slices.Compact(ids)
}

// adopt takes over the sandboxes that an earlier daemon left, and removes the remains of those that
// cannot be: their daemon died while building them, the host has been restarted, or their record is damaged.
func (m *Manager) adopt() ([]*Sandbox, error) {
	var adopted []*Sandbox
	var remnants []*remnant
	recall := map[string]func(*audit.Event){}
	from := m.Log.End()
	for _, id := range remains(m.state, m.tree) {
		r, err := m.state.load(id)
		if errors.Is(err, errNewerFormat) && m.tree.Sandbox(id).Populated() {
			return nil, fmt.Errorf("cannot take over sandbox %s (%w); it stays confined. Start the newer agentd, or end it with --teardown", id, err)
		} else if err != nil {
			cause := fmt.Errorf("its record cannot be read: %w", err)
			remnants = append(remnants, &remnant{id: id, record: record{Limiters: r.Limiters}, cause: cause})
			continue
		}
		if r.Log.Before(from) {
			from = r.Log
		}
		s := m.newSandbox(r)
		if err := s.checkAdoptable(); err != nil {
			left := &remnant{id: id, record: r, cause: err}
			remnants, recall[id] = append(remnants, left), left.recall
			continue
		}
		adopted, recall[id] = append(adopted, s), s.recall
	}
	for _, r := range remnants {
		r.kill(m.tree)
	}
	err := m.Log.Read(context.Background(), from, audit.Filter{}, func(e *audit.Event, _ []byte) error {
		if count := recall[e.Sandbox.ID]; count != nil {
			count(e)
		}
		return nil
	}, nil)
	if err != nil {
		slog.Error("cannot count the adopted sandboxes' earlier denials", "error", err)
	}
	m.discard(remnants)
	for _, s := range adopted {
		s.ready.Store(true)
		s.loadRequests()
	}
	together(adopted, func(s *Sandbox) {
		if err := s.expectSuspended(); err != nil {
			slog.Error("a sandbox's broker does not answer", "sandbox", s.ID, "error", err) // so resume ends it
		}
	})
	for _, s := range adopted {
		// One without processes has nothing to lose, and systemd may be removing its cgroups just now: resume ends it.
		if err := s.connect(); err != nil && !errors.Is(err, errBrokerDied) && s.work().Populated() {
			return nil, fmt.Errorf("take over sandbox %s, which stays confined: %w", s.ID, err)
		}
		_ = s.dialProxy() // resume ends the sandbox if that has died
	}
	// What could not be killed stays confined.
	var stuck []uint64
	for _, id := range m.tree.Sandboxes() {
		if cgroupID, err := m.tree.Sandbox(id).Child(workGroup).ID(); err == nil {
			stuck = append(stuck, cgroupID)
		}
	}
	return adopted, m.kernel.Sweep(func(id uint64) bool { return slices.Contains(stuck, id) })
}

// checkAdoptable compiles the policy of a sandbox whose record was found, or says why its rules would not hold.
func (s *Sandbox) checkAdoptable() error {
	_, noWork := s.work().ID()
	_, noHelpers := s.helpers().ID()
	_, noProxy := s.proxyID()
	if err := cmp.Or(noWork, noHelpers, noProxy); err != nil {
		return fmt.Errorf("one of its cgroups is missing: %w", err)
	}
	if s.Plan.LSM && s.m.noLSM != nil {
		return fmt.Errorf("the lsm engine no longer works: %w", s.m.noLSM)
	}
	if err := s.compile(); err != nil {
		return fmt.Errorf("its policy no longer compiles: %w", err)
	}
	return nil
}

// recall counts an event that an earlier daemon recorded.
func (s *Sandbox) recall(e *audit.Event) {
	s.tally.count(e)
	s.countWaived(e)
	if e.IsLoss() {
		s.lost.recalled += e.Count
	}
	if controller := map[string]string{"memory": cgroup.Memory, "cpu": cgroup.CPU, "processes": cgroup.PIDs}[e.Op]; e.Kind == audit.Limit {
		s.hits[controller] += e.Count
	}
}

// resume starts to supervise an adopted sandbox.
func (s *Sandbox) resume() {
	if s.broker == nil {
		s.End(s.whyBrokerWent(""))
		return
	} else if len(s.Routes) > 0 && s.proxy == nil {
		s.End(proxyDied)
		return
	}
	s.lifecycle("adopt", "", "")
	s.mu.Lock()
	if err := s.listenInside(); err != nil {
		s.lifecycle("leftover", "", fmt.Sprintf("agentctl will not work inside: %v.", err))
	}
	unchanged, err := s.finishChange(), s.supervise()
	s.mu.Unlock()
	if unchanged != nil {
		s.End(fmt.Sprintf("The sandbox was ended because a change of its rules could not be completed: %v.", unchanged))
	} else if err != nil {
		s.End(fmt.Sprintf("The sandbox was ended because it could not be watched: %v.", err))
	}
}

// Teardown kills the sandboxes of a state folder, and removes all that its daemon put in the kernel.
// The log stays.
func Teardown(stateDir string) error {
	s, err := openState(stateDir)
	if err != nil {
		return err
	}
	defer s.lock.Close()
	return s.teardown()
}

// Teardown is for a daemon that has been closed, and will not be followed by another.
func (m *Manager) Teardown() error { return m.state.teardown() }

func (s *state) teardown() error {
	tree, err := s.findTree()
	if err != nil {
		return err
	}
	err = s.endCalls(tree)
	for _, id := range remains(s, tree) {
		r, _ := s.load(id) // without a record there are no limiters either
		err = errors.Join(err, s.erase(tree, id, r.Limiters))
	}
	if err != nil {
		return err // what could not be killed stays confined
	}
	return errors.Join(tree.Remove(), bpf.Unload(s.pins()), netfilter.Remove(tree.Label()))
}
