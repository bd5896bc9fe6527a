// Package sandbox is the life cycle of sandboxes. Start reading at life.go, which has its phases and the order of
// the locks. Then confine.go builds a sandbox, join.go lets a process in, supervise.go watches it and end.go removes
// it. adopt.go takes one over from an earlier daemon.
package sandbox

import (
	"cmp"
	"net/netip"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/approval"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/daemon/hostgit"
	"github.com/agentd/agentd/internal/daemon/hosttool"
	"github.com/agentd/agentd/internal/daemon/livepolicy"
	"github.com/agentd/agentd/internal/daemon/network"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/daemon/view"
	"github.com/agentd/agentd/internal/helper/proxy"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/policy"
)

// Sandbox is one process tree under one policy.
type Sandbox struct {
	m    *Manager
	life *life
	// record is read and saved in a turn. Its first part is fixed once the sandbox runs, and then needs none.
	record state.Record
	// current is the policy in force.
	current atomic.Pointer[policy.Policy]

	// These are set while it is built or adopted.
	groups     groups
	engine     engine.Engine
	files      *userfs.Files
	view       *view.View     // or nil
	spaces     *namespace.Set // of its container, or nil
	maps       *bpf.Sandbox
	network    *network.Sandbox
	helpers    helpers
	limits     limits
	events     *events.Recorder
	translator *events.Translator
	requests   *approval.Queue
	rules      *livepolicy.Policy
	tools      *hosttool.Tools
	git        *hostgit.Calls
	secrets    *follow.Job

	// behind says that it could not take the baseline in force. refusedBaseline is the digest of the one that it was
	// last paused for, and is used in a turn.
	behind          atomic.Bool
	refusedBaseline string

	launchers launchers
	ownRate   *rate.Limiter
	// cleanups are run, in a turn, when this daemon is done with it.
	cleanups []func()
	final    atomic.Pointer[api.Summary] // set once it has ended
}

// groups are a sandbox's cgroups. The first holds the others, but for work in a container, and
// the last two exist only if they are needed.
type groups struct {
	all, work, broker, proxy, checkpoint cgroup.Group
	// workID identifies the sandbox in the kernel's events.
	workID uint64
}

func (m *Manager) groupsOf(id string) groups {
	all := m.tree.Sandbox(id)
	return groups{
		all: all, work: m.folder.Work(m.tree, id), broker: all.Child("broker"), proxy: all.Child(proxy.Role),
		checkpoint: all.Child("checkpoint"),
	}
}

func (m *Manager) newSandbox(r state.Record) *Sandbox {
	s := &Sandbox{
		m: m, life: newLife(m.alive), record: r, groups: m.groupsOf(r.ID), files: m.threads.Of(r.User),
		ownRate: rate.NewLimiter(maxOwnRate, maxOwnRate),
	}
	s.events = m.Log.Recorder(r.Owner(), s.policy)
	// An adopted sandbox's helpers hand over their denials before it is connected, so these must work from now on.
	s.translator = &events.Translator{Recorder: s.events, Files: s.files}
	s.requests = &approval.Queue{
		Owner: r.Owner(), Dir: m.folder.Sandbox(r.ID), Policy: s.policy, Record: s.events.Add,
		IsFolder: s.translator.IsFolder, KnownAs: func(netip.Addr) []string { return nil },
	}
	s.events.OnDenial = s.requests.Raise
	s.helpers = helpers{m: m, record: &s.record, groups: s.groups, dir: m.folder.Sandbox(r.ID), events: s.events}
	s.limits = limits{tree: m.tree, record: &s.record, policy: s.policy, events: s.events, hits: map[string]uint64{}}
	return s
}

func (s *Sandbox) policy() *policy.Policy { return s.current.Load() }

// visibleTo reports whether a caller can find the sandbox.
func (s *Sandbox) visibleTo(c api.Caller) bool {
	return c.OwnsIn(s.record.Container.ID, s.record.User.UID) && !s.life.is(building, abandoned)
}

// Describe returns the sandbox's present state.
func (s *Sandbox) Describe() api.Sandbox {
	r := &s.record
	processes, _ := s.groups.work.Processes() // none, if it is just ending
	d := api.Sandbox{
		ID: r.ID, Name: r.Name, State: api.Running, Engine: string(r.Engine), User: r.User, Workspace: r.Workspace,
		Command: r.Command, Processes: len(processes), Denials: s.events.Summary().Denials, Created: r.Created.UTC(),
		Pending: len(s.requests.Pending()), Withheld: r.Withheld, View: cmp.Or(r.Site.View, policy.ViewShared),
		Keeps: r.Keeps, Labels: r.Labels, Container: r.Container.ID,
	}
	for _, route := range r.Routes {
		d.Credentials = append(d.Credentials, route.Env)
	}
	if s.groups.work.Paused() {
		d.State = api.Paused
	}
	return d
}

// Summary returns the denials so far, once they are in the log.
func (s *Sandbox) Summary() api.Summary {
	if s.life.is(ending, lingering, ended) { // its notes are worth the wait
		return s.End("")
	}
	s.limits.report()
	s.m.sync([]*Sandbox{s})
	return s.summary()
}

func (s *Sandbox) summary() api.Summary {
	summary := s.events.Summary()
	if final := s.final.Load(); final != nil { // asked last, since the log forgets its count once this is set
		return *final
	}
	return summary
}

// Pause freezes the sandbox's processes, or thaws them.
func (s *Sandbox) Pause(c api.Caller, paused bool) error {
	op := audit.OpResume
	if paused {
		op = audit.OpPause
	}
	return s.life.do(func() error {
		if err := s.rules.EndGrants(); err != nil { // or the broker might have frozen it, and would thaw it later
			return err
		}
		if !paused {
			if err := s.checkResume(c); err != nil {
				return err
			}
		}
		if err := s.groups.work.Freeze(paused); err != nil {
			return err
		}
		s.events.Add(events.Lifecycle(op, "", ""))
		return nil
	})
}

// Reload puts the sandbox under another policy. If it fails, the old one holds.
func (s *Sandbox) Reload(c api.Caller, r api.ReloadMessage) (api.Reloaded, error) {
	done, err := inTurn(s.life, func() (api.Reloaded, error) {
		rules, err := s.m.parse(&r.Policy) // in the turn, or it could bring back a baseline that has been replaced
		if err != nil {
			return api.Reloaded{}, err
		}
		return s.rules.Reload(s.life.alive, c, rules)
	})
	done.Sandbox = s.Describe()
	return done, err
}

// Grant widens the sandbox.
func (s *Sandbox) Grant(c api.Caller, r api.GrantMessage) (api.Reloaded, error) {
	done, err := inTurn(s.life, func() (api.Reloaded, error) { return s.rules.Grant(s.life.alive, c, r) })
	done.Sandbox = s.Describe()
	return done, err
}

// Approve allows what a request is for.
func (s *Sandbox) Approve(c api.Caller, id string, t api.Term) (api.Request, error) {
	return inTurn(s.life, func() (api.Request, error) { return s.rules.Approve(s.life.alive, c, id, t) })
}

// Reject keeps a request refused.
func (s *Sandbox) Reject(c api.Caller, id string) (api.Request, error) {
	defer s.events.Flush()
	return inTurn(s.life, func() (api.Request, error) { return s.requests.Reject(events.Actor(c), id) })
}

// Tools returns its host tools.
func (s *Sandbox) Tools() *hosttool.Tools { return s.tools }
