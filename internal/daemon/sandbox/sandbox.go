package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/resolver"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text/wording"
	"github.com/agentd/agentd/policy"
)

const workGroup = "work"

var errBrokerDied = errors.New("the sandbox's broker has died")

// Sandbox is one process tree under one policy.
type Sandbox struct {
	// These are set while it is built, and fixed once it is ready.
	record
	m        *Manager
	group    cgroup.Group
	cgroupID uint64
	net      *bpf.Sandbox
	gate     gate
	names    *resolver.Client
	broker   *broker.Client
	proxy    *relay.Client // nil without credentials
	lost     lossBase
	ready    atomic.Bool
	calls    atomic.Int32 // of tools, running now
	waived   atomic.Uint64
	final    atomic.Pointer[api.Summary] // set once it has ended

	// current is the policy in force. A reload swaps it, and changes the record, with mu held.
	current atomic.Pointer[policy.Policy]

	requests *rate.Limiter // on its own socket
	tally    tally
	asks     asks
	unnamed  unnamed
	done     chan struct{} // closed when it starts to end

	backlog    backlog
	stuckLooks atomic.Int32 // the calls of lookAtFiles that have not returned in time

	// mu orders whatever adds processes with the end.
	mu        sync.Mutex
	over      bool
	overtime  bool        // its time limit has passed
	expiry    *time.Timer // for the first grant to end
	launchers map[int]*launcher
	cleanups  []func()
	hits      map[string]uint64 // by controller, as last reported
}

func (m *Manager) newSandbox(r record) *Sandbox {
	return &Sandbox{
		record: r, m: m, group: m.tree.Sandbox(r.ID), lost: lossBase{unowned: m.unownedLoss()},
		requests: rate.NewLimiter(maxOwnRate, maxOwnRate), done: make(chan struct{}), launchers: map[int]*launcher{}, hits: map[string]uint64{},
	}
}

func (s *Sandbox) dir() string           { return s.m.state.sandbox(s.ID) }
func (s *Sandbox) work() cgroup.Group    { return s.group.Child(workGroup) }
func (s *Sandbox) helpers() cgroup.Group { return s.group.Child("broker") }

func (s *Sandbox) policy() *policy.Policy { return s.current.Load() }

func (s *Sandbox) compile() error {
	rules, _ := s.Rules.At(time.Now()) // a grant may have ended while no daemon ran
	p, err := policy.Compile(rules)
	s.current.Store(p)
	return err
}

func (s *Sandbox) errOver() error { return api.NotFound.Errorf("sandbox %s has ended", s.ID) }

// Describe returns the sandbox's present state.
func (s *Sandbox) Describe() api.Sandbox {
	processes, _ := s.work().Processes() // none, if it is just ending
	d := api.Sandbox{
		ID: s.ID, Name: s.Name, State: api.Running, Engine: engineName(s.Plan.LSM), User: s.User, Workspace: s.Workspace,
		Command: s.Command, Processes: len(processes), Denials: s.tally.summary().Denials, Created: s.Created.UTC(),
		Pending: len(s.Pending()), Credentials: s.credentialNames(), Withheld: s.Withheld,
	}
	if s.work().Paused() {
		d.State = api.Paused
	}
	return d
}

func (s *Sandbox) describePolicy() string {
	text := "The policy " + wording.ComesFrom + origin(s.policy().Rules) + "."
	if s.Plan.TrapReads != "" {
		text += " Reads pass through the broker, because " + s.Plan.TrapReads + "."
	}
	return text
}

// Pause freezes the sandbox's processes, or thaws them.
func (s *Sandbox) Pause(paused bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return s.errOver()
	}
	if err := s.endGrants(); err != nil { // or the broker might have frozen it, and would thaw it later
		return err
	} else if err := s.work().Freeze(paused); err != nil {
		return err
	}
	s.lifecycle(map[bool]string{true: "pause", false: "resume"}[paused], "", "")
	return nil
}

// supervise arranges for the sandbox to end when it should. s.mu is held.
func (s *Sandbox) supervise() error {
	changed := make(chan struct{}, 1)
	nudge := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	stop, err := s.m.watcher.Watch(s.work(), nudge)
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, stop)
	nudge()

	mainEnded := make(chan struct{})
	if s.Main != nil {
		main, err := proc.Pin(s.Main.PID)
		if err == nil {
			s.cleanups = append(s.cleanups, func() { main.Close() })
		}
		started, _ := proc.Stat(s.Main.PID, proc.StatStartTime)
		go func() {
			if err != nil || started != s.Main.Started || main.Wait() {
				close(mainEnded)
			}
		}()
	}
	var check, expiry <-chan time.Time
	if len(s.Limiters) > 0 {
		ticker := time.NewTicker(limitInterval)
		check, s.cleanups = ticker.C, append(s.cleanups, ticker.Stop)
	}
	if limit := s.policy().Limits.Time; limit > 0 {
		expiry = time.After(time.Until(s.Created.Add(limit)))
	}
	go func() {
		var reason string
		for ended, expired := false, false; !ended; {
			select {
			case <-s.done:
				return
			case <-changed:
				ended = s.empty()
			case <-mainEnded:
				ended = true
			case <-s.broker.Gone():
				// Its traps fail from now on, so nothing has opened up; but nothing works either.
				ended, reason = true, s.whyBrokerWent(broker.LastWords(s.dir()))
			case <-s.proxyGone():
				if ended, reason = true, proxyDied; s.m.tree.Stopped(s.ID) {
					reason = s.whyBrokerWent("")
				}
			case <-check:
				s.mu.Lock()
				s.reportHits()
				s.mu.Unlock()
			case <-expiry:
				if ended = expired; !expired {
					expired, expiry = true, time.After(grace)
					s.expire()
				}
			}
		}
		s.End(reason)
	}()
	return nil
}

// empty waits for whatever is adding processes, and says whether there are none.
func (s *Sandbox) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.inUse()
}

// inUse reports whether it has a process, or the first is on its way. s.mu is held.
func (s *Sandbox) inUse() bool {
	return s.work().Populated() || s.Main != nil && s.launchers[s.Main.PID] != nil
}

// End kills the sandbox's processes and removes it, giving reason if agentd chose to. It returns
// once all of its events are in the log, also if another call got there first.
func (s *Sandbox) End(reason string) api.Summary {
	// Whoever holds the lock may be waiting for the sandbox's files, or its processes. They must not live on for that.
	impatient := time.AfterFunc(patience, func() {
		if s.ready.Load() && !s.m.leaving.Load() {
			_ = s.work().StartKill() // it is done again below, where a failure is reported
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	impatient.Stop()
	if s.over || s.m.leaving.Load() {
		return s.summary()
	}
	s.over = true
	close(s.done)
	s.watchExpiry()
	for _, l := range s.launchers {
		s.dropLauncher(l, false)
	}
	for _, cleanup := range s.cleanups {
		cleanup()
	}
	// The processes go first, then their last events, and only then what confined them.
	err := s.work().Kill()
	s.releaseHelpers()
	s.syncHelpers()
	_ = s.helpers().StartKill() // it takes a while to go; erase kills it again, and waits
	if len(s.Routes) > 0 {
		err = errors.Join(err, s.proxyGroup().Kill())
	}
	s.untie()
	s.m.syncEvents()
	s.flushKernelEvents()
	if s.ready.Load() {
		s.reportHits()
		s.tally.note(reason)
		s.lifecycle("end", "", reason)
		s.m.Log.Flush()
	}
	if s.names != nil {
		s.names.Close(false)
	}
	if s.gate.second != nil {
		s.gate.second.Remove()
	}
	if s.net != nil && err == nil {
		err = s.net.Remove()
		s.m.events.Forget(s.cgroupID)
	}
	if err = errors.Join(err, s.m.state.erase(s.m.tree, s.ID, s.Limiters)); err != nil {
		slog.Error("cannot remove all of a sandbox; the next start will try again", "sandbox", s.ID, "error", err)
		s.tally.note(fmt.Sprintf("Not all of the sandbox could be removed: %v.", err))
	}
	summary := s.summary()
	s.final.Store(&summary)
	s.m.Log.Forget(s.ID)
	s.m.retire(s, summary)
	return summary
}

// Summary returns the denials so far, once they are in the log.
func (s *Sandbox) Summary() api.Summary {
	s.mu.Lock() // if it is ending, its notes are worth the wait
	s.reportHits()
	s.mu.Unlock()
	s.m.Sync(Caller{}, s.ID)
	return s.summary()
}

func (s *Sandbox) summary() api.Summary {
	summary := s.tally.summary()
	summary.Notes = append(summary.Notes, s.waivedNotes()...)
	summary.Lost = s.lostEvents()
	if final := s.final.Load(); final != nil { // asked last, since the log forgets its count once this is set
		return *final
	}
	return summary
}

// leave lets go of a sandbox for the next daemon, after any start or end that is under way.
func (s *Sandbox) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names != nil {
		s.names.Close(true)
	}
	if !s.over {
		for _, cleanup := range s.cleanups {
			cleanup()
		}
	}
	if s.broker != nil {
		s.broker.Leave()
	}
	if s.proxy != nil {
		s.proxy.Leave()
	}
}
