// Package sandbox is the life cycle of sandboxes: it confines process trees, reports on them, ends
// them, and takes them over from an earlier daemon. confine.go is the place to start reading.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/resolver"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/helper/proxy"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/version"
	"github.com/agentd/agentd/netfilter"
	"github.com/agentd/agentd/policy"
)

// Options configure a Manager.
type Options struct {
	StateDir string
	// Engine is one of Engines.
	Engine string
}

// Settings hold for the sandboxes that start from now on.
type Settings struct {
	// Baseline, if not nil, joins every policy.
	Baseline *policy.Request
	// MaxSandboxes is how many one user other than root may have at once.
	MaxSandboxes int
}

// Caller is who asks, as the kernel says.
type Caller struct {
	PID      int
	UID, GID uint32
}

func (c Caller) owns(s *Sandbox) bool { return c.UID == 0 || c.UID == s.User.UID }

// Manager runs the sandboxes of one state folder.
type Manager struct {
	Options
	// Log is the audit log.
	Log *store.Log

	state     *state
	tree      cgroup.Tree
	calls     cgroup.Calls
	watcher   *cgroup.Watcher
	kernel    *bpf.Kernel
	events    *bpf.Events
	firewall  *netfilter.Table
	resolver  *resolver.Resolver
	adopted   chan struct{} // closed once the earlier daemon's sandboxes are known to both network layers
	abi       int
	lsm       bool  // new sandboxes get the lsm engine
	noLSM     error // why it cannot work here, if it was tried
	broker    broker.Program
	proxy     *os.File
	brokerUID uint32
	filters   filterCache
	settings  atomic.Pointer[Settings]
	ownConns  chan OwnConn
	leaving   atomic.Bool
	strays    strayCount
	threads   userThreads
	// running ends when the daemon starts to stop.
	running context.Context
	stop    context.CancelCauseFunc

	treeMu sync.Mutex
	treeID uint64 // of the cgroup that has the network programs

	mu       sync.Mutex
	live     map[string]*Sandbox
	byCgroup map[uint64]*Sandbox
	// ended keeps the summaries of the last sandboxes, for the `run` that asks just after the end.
	ended []endedSandbox
}

type endedSandbox struct {
	id      string
	uid     uint32
	summary api.Summary
}

const maxEnded = 1024

// Open makes the kernel ready and adopts the sandboxes that an earlier daemon left.
func Open(o Options) (_ *Manager, err error) {
	m := &Manager{Options: o, live: map[string]*Sandbox{}, byCgroup: map[uint64]*Sandbox{}, brokerUID: brokerUID(), adopted: make(chan struct{}), ownConns: make(chan OwnConn)}
	m.threads.stuck = map[uint32]int{}
	m.running, m.stop = context.WithCancelCause(context.Background())
	if err := checkHost(); err != nil {
		return nil, unfit(err)
	}
	if m.broker, err = broker.OpenProgram(); err != nil {
		return nil, unfit(err)
	}
	if m.proxy, err = proxy.OpenProgram(); err != nil {
		return nil, unfit(err)
	}
	if m.state, err = openState(o.StateDir); err != nil {
		return nil, err
	}
	if m.tree, err = m.state.findTree(); err != nil {
		return nil, unfit(err)
	}
	if err := m.tree.Create(); errors.Is(err, unix.EROFS) || errors.Is(err, os.ErrPermission) {
		return nil, unfit(fmt.Errorf("%w; agentd must be able to make cgroups, so a container must be privileged", err))
	} else if err != nil {
		return nil, err
	}
	if m.treeID, err = m.tree.ID(); err != nil {
		return nil, err
	}
	if m.kernel, err = bpf.Load(m.state.pins(), string(m.tree.Group)); err != nil {
		return nil, errors.Join(unfit(err), m.retreat())
	}
	if err := m.tryBroker(); err != nil {
		return nil, errors.Join(err, m.retreat())
	}
	if err := m.chooseEngine(); err != nil {
		return nil, errors.Join(unfit(err), m.retreat())
	}
	if _, err := bpf.LoadInspector(); err != nil { // every start needs it
		return nil, errors.Join(unfit(err), m.retreat())
	}
	if m.watcher, err = cgroup.NewWatcher(); err != nil {
		return nil, err
	}
	if m.Log, err = store.Open(m.state.audit()); err != nil {
		return nil, err
	}
	if m.firewall, err = m.newFirewall(); err != nil {
		return nil, err
	}
	if m.resolver, err = resolver.Listen(m.kernel, m.resolverClient); err != nil {
		return nil, err
	}
	m.note("start", "agentd "+version.Version+" has started, with the "+engineName(m.lsm)+" engine.")
	own, err := m.tree.Own()
	if err != nil {
		return nil, err
	}
	if err := m.state.endCalls(m.tree); err != nil {
		slog.Error("cannot end all of the last agentd's host tools", "error", err)
	}
	if m.calls = m.tree.Calls(own); m.state.markRunning(own) {
		m.note("recover", "The last agentd did not stop cleanly. Events from its last 100 ms may be missing, and are not counted as lost.")
	}
	// The events that gathered meanwhile are read once their sandboxes are known, and before any ends.
	adopted, err := m.adopt()
	if err != nil {
		return nil, err
	}
	m.firewall.Start()
	close(m.adopted)
	if m.events, err = m.kernel.Follow(m.onKernelEvent, m.onKernelLoss); err != nil {
		return nil, err
	}
	m.resolver.Serve()
	together(adopted, (*Sandbox).resume)
	return m, nil
}

// Configure must be called before the first sandbox is made, and may be again.
func (m *Manager) Configure(s Settings) { m.settings.Store(&s) }

// Ping returns once the kernel's events are being read, and sandboxes can be found.
func (m *Manager) Ping() {
	m.events.Sync()
	m.Count()
}

// brokerUID returns the uid of the agentd account, or one that Debian and systemd keep unassigned.
func brokerUID() uint32 {
	if account, err := user.Lookup("agentd"); err == nil {
		if uid, err := strconv.ParseUint(account.Uid, 10, 32); err == nil && uid != 0 {
			return uint32(uid)
		}
	}
	return 65533
}

func (m *Manager) note(op, reason string) {
	m.Log.Add(audit.Event{Facts: audit.Facts{Kind: audit.Daemon, Op: op, Verdict: audit.Info, Reason: reason}})
}

// Close saves what is on its way to the log. The sandboxes stay confined, for the next daemon.
func (m *Manager) Close() error {
	m.leaving.Store(true)
	m.stop(errStopping)
	together(m.all(), (*Sandbox).leave) // one that is not let go in time is taken over as after a crash
	m.events.Sync()
	m.firewall.Leave()
	err := m.events.Close()
	together(m.all(), (*Sandbox).flushKernelEvents)
	m.note("stop", "agentd has stopped.")
	stopped := m.calls.End()
	if stopped == nil { // or the mark must go on saying where they are
		stopped = m.state.markStopped()
	}
	return errors.Join(err, m.Log.Close(), stopped)
}

// Release lets the next daemon have the state folder. Exiting is not enough: a thread that waits for a hung
// mount keeps this process's files open.
func (m *Manager) Release() error { return m.state.lock.Close() }

// Host describes the kernel.
func (m *Manager) Host() api.Host {
	host := api.Host{
		Version: version.Version, Engine: engineName(m.lsm), LandlockABI: m.abi, LandlockTracepoints: m.kernel.SeesLandlock(),
		Controllers: slices.DeleteFunc([]string{cgroup.Memory, cgroup.CPU, cgroup.PIDs}, func(c string) bool { return !m.tree.Has(c) }),
	}
	if m.noLSM != nil {
		host.NoLSM = m.noLSM.Error()
	}
	if err := m.firewall.Err(); err != nil {
		host.NoNftables = err.Error()
	}
	if err := netfilter.TryDestroy(); err != nil {
		host.NoDestroy = err.Error()
	}
	return host
}

func (m *Manager) all() []*Sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.live), func(a, b *Sandbox) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
}

// Count returns the number of sandboxes.
func (m *Manager) Count() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.live)
}

// List describes the caller's sandboxes, oldest first.
func (m *Manager) List(c Caller) []api.Sandbox {
	list := []api.Sandbox{}
	for _, s := range m.all() {
		if c.owns(s) && s.ready.Load() {
			list = append(list, s.Describe())
		}
	}
	return list
}

// Find returns one of the caller's sandboxes by id or name. Others' do not exist for it.
func (m *Manager) Find(c Caller, key string) (*Sandbox, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.live[key]; s != nil && c.owns(s) && s.ready.Load() {
		return s, nil
	}
	var found *Sandbox
	for _, s := range m.live {
		if s.Name == key && c.owns(s) && s.ready.Load() {
			if found != nil {
				return nil, api.Conflict.Errorf("several users have a sandbox named %q; use its id", key)
			}
			found = s
		}
	}
	if found == nil {
		return nil, api.NotFound.Errorf("you have no running sandbox %q; agentctl ps lists them", key)
	}
	return found, nil
}

// Ended returns the summary of one of the caller's sandboxes that ended not long ago, by id.
func (m *Manager) Ended(c Caller, id string) (api.Summary, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.ended {
		if e.id == id && (c.UID == 0 || c.UID == e.uid) {
			return e.summary, true
		}
	}
	return api.Summary{}, false
}

// Sync returns when the events of the caller's sandboxes so far are in the log. One that is slow to hand them
// over is waited for to the end only if it is the only one.
func (m *Manager) Sync(c Caller, key string) {
	chosen := slices.DeleteFunc(m.all(), func(s *Sandbox) bool {
		return !c.owns(s) || !s.ready.Load() || key != "" && key != s.ID && key != s.Name
	})
	if len(chosen) == 1 {
		chosen[0].syncHelpers()
	} else {
		together(chosen, (*Sandbox).syncHelpers)
	}
	m.syncEvents()
	for _, s := range chosen { // these waits overlap, and none is long
		s.flushKernelEvents()
	}
	m.Log.Flush()
}

// reserve enters a new sandbox under its id and name.
func (m *Manager) reserve(s *Sandbox) error {
	s.Terms = policy.KnownTerms() // a new sandbox gets a broker of this version
	m.mu.Lock()
	defer m.mu.Unlock()
	count := 0
	for _, other := range m.live {
		if other.User.UID != s.User.UID {
			continue
		}
		if count++; s.Name != "" && other.Name == s.Name {
			return api.Conflict.Errorf("a sandbox named %q is running already, as %s; choose another name", s.Name, other.ID)
		}
	}
	if s.User.UID != 0 && count >= m.settings.Load().MaxSandboxes {
		return api.OverQuota.Errorf("you have %d sandboxes, which is the quota; end some, or ask for quotas.sandboxes to be raised", count)
	}
	m.live[s.ID] = s
	return nil
}

func (m *Manager) publish(s *Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.live[s.ID], m.byCgroup[s.cgroupID] = s, s
}

func (m *Manager) retire(s *Sandbox, summary api.Summary) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.live, s.ID)
	delete(m.byCgroup, s.cgroupID)
	m.keepSummary(s.ID, s.User.UID, summary)
}

func (m *Manager) inCgroup(id uint64) *Sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byCgroup[id]
}

func (m *Manager) resolverClient(id uint64) *resolver.Client {
	<-m.adopted
	if s := m.inCgroup(id); s != nil {
		return s.names
	}
	return nil
}
