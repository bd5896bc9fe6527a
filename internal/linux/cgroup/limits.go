package cgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// The controllers that limits need.
const (
	Memory = "memory"
	CPU    = "cpu"
	PIDs   = "pids"
)

// helperMemory is what the broker and the proxy may use on top of a memory limit. It covers what they
// need at rest, so that a small limit is not spent before the command starts.
const helperMemory = 8 << 20

// Limits are what a sandbox may use. Zero is no limit.
type Limits struct {
	Memory    int64   // bytes
	CPU       float64 // cores
	Processes int64
}

// Limiter is where one controller holds a sandbox to a limit of its policy.
type Limiter struct {
	Controller string `json:"controller"`
	Group      Group  `json:"group"`
	// V1 groups are the sandbox's own, in a hierarchy apart; otherwise Group is its work group.
	V1 bool `json:"v1,omitempty"`
	// Shared says that the limit is set twice: on the work, and on a group around the work and the helpers.
	// The kernel charges the broker for what it does on the sandbox's behalf, and the outer limit catches
	// that. With V1, Group is the outer one.
	Shared bool `json:"shared,omitempty"`
}

// work returns the group of the sandbox's processes.
func (l Limiter) work() Group {
	if l.V1 && l.Shared {
		return l.Group.Child("work")
	}
	return l.Group
}

// outer returns the group that holds all that the limit counts.
func (l Limiter) outer() Group {
	if l.Shared {
		return l.work().parent()
	}
	return l.Group
}

// helpersV1 returns the group of the helpers, for a limiter that is V1 and Shared.
func (l Limiter) helpersV1() Group { return l.Group.Child("helpers") }

// Limiters returns the limiters for a sandbox's work group. On a hybrid host they lie beneath
// the v1 groups of process pid, so that whatever limits those have still hold.
func (t Tree) Limiters(l Limits, work Group, pid int) ([]Limiter, error) {
	var limiters []Limiter
	for _, need := range []struct {
		controller string
		set        bool
	}{{Memory, l.Memory > 0}, {CPU, l.CPU > 0}, {PIDs, l.Processes > 0}} {
		if !need.set {
			continue
		}
		// The helpers' threads are none of the sandbox's processes, and a Go program dies if it is refused one.
		limiter := Limiter{Controller: need.controller, Group: work, Shared: need.controller != PIDs}
		if mount := t.mounts[need.controller]; mount != "" {
			own, err := proc.Cgroups(pid)
			if err != nil {
				return nil, err
			}
			name := t.Label() + "-" + sandboxID(work.parent().base())
			limiter.Group, limiter.V1 = Group(mount).Child(own[need.controller]).Child(name), true
		} else if !t.Has(need.controller) {
			return nil, fmt.Errorf("the policy sets a limit, but this host has no %s cgroup controller; "+
				"enable it or remove the limit", need.controller)
		}
		limiters = append(limiters, limiter)
	}
	return limiters, nil
}

// NeedsV2 reports whether any of the limits would be set in the v2 hierarchy.
func (t Tree) NeedsV2(l Limits) bool {
	return l.Memory > 0 && t.mounts[Memory] == "" || l.CPU > 0 && t.mounts[CPU] == "" ||
		l.Processes > 0 && t.mounts[PIDs] == ""
}

// Has reports whether the host has a controller, in either version.
func (t Tree) Has(controller string) bool {
	available, _ := os.ReadFile(Group(t.Mount()).File("cgroup.controllers"))
	return t.mounts[controller] != "" || slices.Contains(strings.Fields(string(available)), controller)
}

// Prepare makes a limiter's groups able to hold a limit.
func (t Tree) Prepare(l Limiter) error {
	switch {
	case !l.V1:
		return l.Group.enable(l.Controller)
	case l.Shared:
		return errors.Join(l.Group.Create(), l.work().Create(), l.helpersV1().Create())
	}
	return l.Group.Create()
}

// enable gives a v2 group and its siblings a controller. What systemd has enabled above is left alone.
func (g Group) enable(controller string) error {
	for _, above := range slices.Backward(g.parent().lineage()) {
		enabled, err := proc.Read(above.File("cgroup.subtree_control"))
		if err == nil && !slices.Contains(strings.Fields(string(enabled)), controller) {
			err = above.set("cgroup.subtree_control", "+"+controller)
		}
		if errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("the policy sets a limit, but the %s controller cannot be enabled while processes "+
				"are in the cgroup %s itself, as at the top of a container; move them to a group beneath it, "+
				"or remove the limit", controller, above)
		}
		if err != nil {
			return fmt.Errorf("enable the %s controller: %w", controller, err)
		}
	}
	return nil
}

// Set sets the limit on the sandbox's processes, unless they have a lower one.
func (l Limiter) Set(limits Limits) error { return l.apply(l.work(), limits) }

// SetOuter sets a Shared limiter's outer limit.
func (t Tree) SetOuter(l Limiter, limits Limits) error {
	if !l.Shared {
		return nil
	}
	limits.Memory += helperMemory
	if err := l.apply(l.outer(), limits); err != nil || l.V1 {
		return err
	}
	return t.tellSystemd(l.outer())
}

// Release lifts the outer limit once the sandbox's processes have gone. What they left behind may fill
// it, and the broker still has its last events to hand over.
func (l Limiter) Release() {
	if !l.Shared {
		return
	}
	// A group has only some of these. At worst the broker stays slow, or is killed a moment early.
	for _, s := range []setting{memoryAndSwapV1, memoryV1, cpuV1} {
		_ = l.outer().set(s.file, "-1")
	}
	for _, s := range []setting{memoryMax, cpuMax} {
		_ = l.outer().set(s.file, "max")
	}
}

// apply sets the limit on g. A memory limit includes swap, where the kernel counts that.
func (l Limiter) apply(g Group, limits Limits) (err error) {
	quota := int64(limits.CPU * cpuPeriod)
	switch {
	case l.Controller == PIDs:
		err = g.tighten(pidsMax, limits.Processes)
	case l.Controller == CPU && l.V1:
		// Version 1 refuses a quota above that of a group further up. A new group's period is cpuPeriod.
		allowed := g.inForce(cpuV1)
		allowed.lower(cpuV1, quota)
		err = g.tighten(cpuV1, allowed[cpuV1])
	case l.Controller == CPU:
		err = g.tighten(cpuMax, quota)
	case l.V1:
		err = errors.Join(g.tighten(memoryV1, limits.Memory),
			unlessMissing(g.tighten(memoryAndSwapV1, limits.Memory)))
	default:
		err = errors.Join(g.tighten(memoryMax, limits.Memory), unlessMissing(g.tighten(swapMax, 0)))
	}
	if err != nil {
		return fmt.Errorf("set the %s limit: %w", l.Controller, err)
	}
	return nil
}

// InForce returns the limits with this limiter's lowered to any tighter one that is in force from elsewhere.
func (l Limiter) InForce(limits Limits) Limits {
	for _, s := range []setting{memoryMax, memoryV1, cpuMax, cpuV1, pidsMax} {
		value, limited := l.work().inForce(s)[s]
		switch {
		case !limited || s.controller() != l.Controller:
		case l.Controller == PIDs:
			limits.Processes = min(limits.Processes, value)
		case l.Controller == CPU && value < int64(limits.CPU*cpuPeriod):
			limits.CPU = float64(value) / cpuPeriod
		case l.Controller == Memory && value+int64(os.Getpagesize()) <= limits.Memory: // the kernel rounds down
			limits.Memory = value
		}
	}
	return limits
}

// Hits returns how often the limit has killed a process, refused one, or held the sandbox back.
func (l Limiter) Hits() uint64 {
	switch {
	case l.Controller == PIDs:
		return l.Group.counter("pids.events", "max")
	case l.Controller == CPU:
		return max(l.work().counter("cpu.stat", "nr_throttled"), l.outer().counter("cpu.stat", "nr_throttled"))
	case l.V1: // a kill is counted only in the group of its victim
		return l.work().counter("memory.oom_control", "oom_kill") +
			l.helpersV1().counter("memory.oom_control", "oom_kill")
	}
	return l.outer().counter("memory.events", "oom_kill")
}

// Destination is a group that a sandbox's processes belong in.
type Destination struct {
	Group Group
	// Mount and Controller identify its hierarchy; Controller is empty for v2.
	Mount      Group
	Controller string
}

// Destinations returns a sandbox's work group, and its groups in v1 hierarchies.
func (t Tree) Destinations(work Group, limiters []Limiter) []Destination {
	all := []Destination{{work, Group(t.Mount()), ""}}
	for _, l := range limiters {
		if l.V1 {
			all = append(all, Destination{l.work(), Group(t.mounts[l.Controller]), l.Controller})
		}
	}
	return all
}

// Take moves a process, with all its threads, into the group, and returns what moves it back.
func (d Destination) Take(pid int) (undo func() error, err error) {
	groups, err := proc.Cgroups(pid)
	if err != nil {
		return nil, err
	}
	return func() error { return d.Mount.Child(groups[d.Controller]).add(pid) }, d.Group.add(pid)
}
