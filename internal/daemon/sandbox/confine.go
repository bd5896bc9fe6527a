package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/resolver"
	"github.com/agentd/agentd/internal/daemon/spelling"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// Create makes a sandbox around a process. If it fails, nothing is left of the sandbox.
func (m *Manager) Create(c Caller, r api.CreateRequest) (api.Joined, error) {
	if r.Name != "" && !validName.MatchString(r.Name) {
		return api.Joined{}, api.BadRequest.Errorf("%q cannot name a sandbox; use up to 63 letters, digits, dots, dashes and underscores", r.Name)
	}
	first, err := m.meet(c, r.JoinRequest, nil)
	if err != nil {
		return api.Joined{}, err
	}
	defer first.Close()
	s := m.newSandbox(record{
		Format: recordFormat, ID: strings.ToLower(rand.Text()[:10]), Name: r.Name, User: first.user,
		Command: first.command, Created: time.Now(), Log: m.Log.End(),
	})
	if err := m.reserve(s); err != nil {
		return api.Joined{}, err
	}
	s.mu.Lock()
	joined, err := s.confine(first, r)
	s.mu.Unlock()
	if err != nil {
		s.End("")
	}
	return joined, err
}

// confine is the whole of confinement, in order. The process comes last, so that it never is in a
// sandbox that is only half built.
func (s *Sandbox) confine(first *newcomer, r api.CreateRequest) (api.Joined, error) {
	m := s.m
	// The text of the policy came with the request. No path that a caller named is opened as root.
	rules, err := policy.Parse(&r.Policy, m.settings.Load().Baseline)
	if err != nil {
		return api.Joined{}, api.BadPolicy.Errorf("%v", err)
	}
	if err := s.admitFirst(first, rules); err != nil {
		return api.Joined{}, err
	}
	inherited, err := m.tree.Inherited(first.PID)
	if err != nil {
		return api.Joined{}, api.Forbidden.Errorf("%v", err)
	}
	s.Digests = rules.Digests()
	site, err := s.site(first, r, rules.NeedsPrivate())
	if err != nil {
		return api.Joined{}, err
	}

	s.Site = site

	// Its socket comes before anything shows its id, so that nobody else can take the name.
	if err := s.listenInside(); err != nil {
		return api.Joined{}, err
	}

	// The cgroups are root's, and lie beneath the network programs, which refuse everything to a
	// cgroup that they do not know yet. The broker starts now only because that takes a while.
	if err := cmp.Or(os.Mkdir(s.dir(), 0o700), s.makeGroups()); err != nil {
		return api.Joined{}, err
	}
	identity := broker.Identity{
		UID: s.User.UID, GID: s.User.GID, Groups: s.User.Groups, Capabilities: first.rights.Capabilities, Own: m.brokerUID,
	}
	starting, err := m.broker.Start(s.dir(), m.state.locks(), identity, s.helpers(), s.work())
	if err != nil {
		return api.Joined{}, fmt.Errorf("start the broker: %w", err)
	}
	defer starting.Close()
	if r.Mode == api.Launch {
		go m.tree.ExpectMoves()
		runtime.Gosched() // or it may not begin until this goroutine blocks
	}

	// Symlinks are resolved, and the repository is looked at, with the user's rights alone.
	var warnings []string
	var invalid error
	err = s.asUser(func() {
		if s.Workspace, invalid = checkWorkspace(site.Workspace); invalid != nil {
			return
		}
		if s.Rules, warnings, invalid = rules.Bind(site); invalid != nil {
			return
		}
		starting.Prepare(s.Rules)
		if invalid = s.compile(); invalid != nil {
			return
		}
		if invalid = spelling.Check(s.policy()); invalid == nil {
			s.Plan = broker.NewPlan(s.policy(), broker.Host{
				ABI: m.abi, LSM: m.lsm, SeesLandlock: m.kernel.SeesLandlock(), UID: s.User.UID, Home: glob.Resolve(site.Home), Attached: r.Mode != api.Launch,
			})
		}
	})
	if err != nil {
		return api.Joined{}, err
	}
	// A rule that cannot hold here stops the start. Nothing falls back to a weaker policy.
	if invalid == nil {
		invalid = s.checkStartable()
	}
	if invalid == nil {
		s.Limiters, invalid = m.tree.PlanLimits(s.Rules.Limits, s.work(), first.PID)
	}
	if invalid != nil {
		return api.Joined{}, api.BadPolicy.Errorf("%v", invalid)
	}
	routes, unserved, err := s.chooseCredentials(first, r)
	if err != nil {
		return api.Joined{}, api.BadPolicy.Errorf("%v", err)
	}
	description := fmt.Sprintf("Sandbox %s of uid %d", cmp.Or(s.Name, s.ID), s.User.UID)
	if err := m.tree.Register(s.helpers(), description, m.state.pins(), s.Limiters, inherited); err != nil {
		return api.Joined{}, err
	}
	if err := s.tie(first); err != nil {
		return api.Joined{}, err
	}
	if err := starting.Configure(s.brokerConfig()); err != nil {
		return api.Joined{}, fmt.Errorf("the broker has died: %s", broker.LastWords(s.dir()))
	}

	// The record precedes all that lies outside the sandbox's own cgroup, so that whatever a crash
	// leaves behind can be found.
	if r.Mode == api.Launch {
		s.Main = &process{PID: first.PID}
		if s.Main.Started, err = proc.Stat(first.PID, proc.StatStartTime); err != nil {
			return api.Joined{}, err
		}
	}
	if err := m.state.save(&s.record); err != nil {
		return api.Joined{}, err
	}
	for _, l := range s.Limiters {
		if err := m.tree.Prepare(l); err != nil {
			return api.Joined{}, err
		}
	}
	if len(routes) > 0 {
		if err := s.proxyGroup().Create(); err != nil {
			return api.Joined{}, err
		}
	}
	if err := s.inheritCgroups(inherited); err != nil {
		return api.Joined{}, err
	}
	if err := s.connect(); err != nil {
		return api.Joined{}, err
	}
	// The values of credentials go to the proxy and nowhere else. It reads files and runs commands as the user.
	if len(routes) > 0 {
		if err := s.startProxy(routes); err != nil {
			return api.Joined{}, err
		}
	}
	if err := s.enlistHelpers(inherited); err != nil {
		return api.Joined{}, err
	}

	joined, err := s.join(first)
	if err != nil {
		return api.Joined{}, err
	}
	joined.Warnings = slices.Concat(warnings, unserved, joined.Warnings)
	return joined, s.supervise()
}

// connect fills the BPF maps and the nftables sets, and starts to listen for the sandbox's events. An adopted
// sandbox passes through here too.
func (s *Sandbox) connect() error {
	helpers, err := s.helpers().ID()
	if err != nil {
		return err
	}
	if s.cgroupID, err = s.work().ID(); err != nil {
		return err
	}
	proxy, err := s.proxyID()
	if err != nil {
		return err
	}
	s.net, err = s.m.kernel.Add(bpf.Config{
		Cgroup: s.cgroupID, BrokerCgroup: helpers, ProxyCgroup: proxy, Policy: s.policy(),
		WatchOpens: s.Plan.LandlockRefusesReads(), LSM: s.Plan.LSM, Root: s.User.UID == 0, Commands: s.Plan.Commands,
	})
	if err != nil {
		return err
	}
	if err := s.judgeExecs(s.policy(), s.Hidden); err != nil {
		return err
	}
	if err := s.openGate(proxy); err != nil {
		return err
	}
	s.names, err = s.m.resolver.Add(resolver.Config{Policy: s.policy(), Gate: s.gate, Opened: s.net.Opened(), Dir: s.dir(), Record: s.recordLookup})
	if err != nil {
		return err
	}
	s.m.publish(s)
	if s.broker, err = broker.Dial(s.dir(), s.add); err != nil {
		return errors.Join(errBrokerDied, err)
	}
	return nil
}

func (s *Sandbox) brokerConfig() broker.Config {
	config := broker.Config{Plan: s.Plan, Compiled: s.policy().Compiled(), Cgroup: s.m.tree.Name(s.work()), Procs: s.work().File("cgroup.procs")}
	if limit := s.Rules.Limits.Time; limit > 0 {
		config.KillAt = s.Created.Add(limit + grace + time.Second)
	}
	if s.Origin != nil {
		config.Tether, config.TetherStarted = s.Origin.Tether.PID, s.Origin.Tether.Started
	}
	return config
}

func (s *Sandbox) checkStartable() error {
	for _, call := range launch.Needs {
		if d := s.policy().Syscall(call); !d.Allowed || d.Waived {
			return &policy.Error{File: s.Rules.Sources[d.Rule.Source].Name, Line: d.Rule.Line, Message: "no program can start without " + call + "; remove it from syscalls.deny"}
		}
	}
	return nil
}
