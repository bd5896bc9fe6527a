package sandbox

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/helper/tether"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

var errBrokerDied = errors.New("the sandbox's broker has died")

// helpers are the processes that work for one sandbox, and outlive the daemon: its broker, its proxy if it has
// credentials, and its tether if it was attached under systemd.
type helpers struct {
	m      *Manager
	record *state.Record
	groups groups
	// dir has their sockets.
	dir    string
	events *events.Recorder
	// spaces are the sandbox's.
	spaces *namespace.Set

	broker *broker.Client
	proxy  *relay.Client
}

func (h *helpers) startBroker(capabilities uint32) (*broker.Starting, error) {
	user := h.record.User
	who := broker.Identity{
		UID: user.UID, GID: user.GID, Groups: user.Groups, Capabilities: capabilities, Own: h.m.brokerUID,
		Profile: h.record.Container.Profile,
	}
	starting, err := broker.Start(h.m.broker, h.dir, h.m.folder.Locks(), who, string(h.groups.broker),
		string(h.groups.work), h.spaces)
	if err != nil {
		return nil, fmt.Errorf("start the broker: %w", err)
	}
	return starting, nil
}

func (h *helpers) configureBroker(starting *broker.Starting, p *policy.Policy, in broker.Container) error {
	config := broker.Config{
		Rules: h.record.Rules, Plan: h.record.Plan, Compiled: p.Compiled(),
		Cgroup: h.m.tree.Name(h.groups.work), Container: in,
	}
	if p.Limits.Time > 0 {
		config.KillAt = h.record.Created.Add(p.Limits.Time + grace + time.Second)
	}
	if origin := h.record.Origin; origin != nil {
		config.Tether, config.TetherStarted = origin.Tether.PID, origin.Tether.Started
	}
	if starting.Configure(config) != nil {
		return fmt.Errorf("the broker has died: %s", broker.LastWords(h.dir))
	}
	return nil
}

func (h *helpers) dialBroker() (*broker.Client, error) { return broker.Dial(h.dir, h.events.Add) }

// startTether leaves a tether in the unit of a process that is about to be attached. A launched one needs
// none: agentctl stays behind, passes signals on, and takes the command with it if it is killed. Nor does one
// that stays in its container's cgroup.
func (h *helpers) startTether(first *candidate) error {
	tree := h.m.tree
	if !tree.InSystemd() || first.mode == api.Launch || !tree.Holds(h.groups.work) {
		return nil
	}
	membership, err := proc.Cgroups(first.PID)
	if err != nil || !first.Alive() {
		return api.NotFound.Errorf("process %d has ended", first.PID)
	}
	unit := cgroup.Unit(membership[""])
	if unit == "" {
		return nil
	}
	pid, err := tether.Config{
		Mount: tree.Mount(), Work: string(h.groups.work), Own: string(h.groups.broker),
		UID: h.record.User.UID, GID: h.record.User.GID,
	}.Start(h.m.broker)
	if err != nil {
		return err
	}
	started, err := proc.Stat(pid, proc.StatStartTime)
	h.record.Origin = &state.Origin{Unit: unit, Tether: state.Process{PID: pid, Started: started}}
	if err == nil {
		_, err = tree.Destinations(cgroup.Group(tree.Mount()).Child(membership[""]), nil)[0].Take(pid)
	}
	if err != nil {
		return fmt.Errorf("leave a process in %s, so that stopping it ends the sandbox: %w", unit, err)
	}
	return nil
}

func (h *helpers) cgroups() []cgroup.Group {
	if h.record.HasProxy() {
		return []cgroup.Group{h.groups.broker, h.groups.proxy}
	}
	return []cgroup.Group{h.groups.broker}
}

// enlist has the v1 hierarchies count the helpers' work as the sandbox's.
func (h *helpers) enlist(inherited cgroup.Inherited) error {
	for _, g := range h.cgroups() {
		pids, err := g.Processes()
		if err != nil {
			return err
		}
		for _, pid := range pids {
			if err := h.m.tree.Enlist(pid, inherited, h.record.Limiters); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *helpers) clients() (clients []*relay.Client) {
	if h.broker != nil {
		clients = append(clients, h.broker.Client)
	}
	if h.proxy != nil {
		clients = append(clients, h.proxy)
	}
	return clients
}

// sync returns when their events so far have been recorded.
func (h *helpers) sync() {
	for _, c := range h.clients() {
		_ = c.Sync() // a dead one has nothing more to say
	}
}

// leave has them keep their events for the next daemon.
func (h *helpers) leave() {
	for _, c := range h.clients() {
		c.Leave()
	}
}

func (h *helpers) kill() (err error) {
	_ = h.groups.broker.StartKill() // it takes a while to go; erasing the sandbox kills it again, and waits
	if h.record.HasProxy() {
		err = h.groups.proxy.Kill()
	}
	// The tether would wait a long time if nothing was attached after all.
	if origin := h.record.Origin; origin != nil {
		if p, gone := proc.PinStarted(origin.Tether.PID, origin.Tether.Started); gone == nil {
			_ = p.Signal(unix.SIGKILL) // it may have ended
			p.Close()
		}
	}
	return err
}

// whyGone words the end of a sandbox that has lost a helper.
func (h *helpers) whyGone(because, lastWords string) string {
	if h.m.tree.Stopped(h.record.ID) {
		return "The sandbox was ended because its scope was stopped."
	}
	return strings.TrimSpace("The sandbox was ended because " + because + ". " + lastWords)
}
