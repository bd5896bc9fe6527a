package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/policy"
)

// The controllers that limits need.
const (
	Memory = "memory"
	CPU    = "cpu"
	PIDs   = "pids"
)

const cpuPeriod = 100_000 // microseconds

// Limiter is the group in which one controller limits a sandbox.
type Limiter struct {
	Controller string `json:"controller"`
	Group      Group  `json:"group"`
	// V1 groups are the sandbox's own, in a hierarchy apart; otherwise Group is its work group.
	V1 bool `json:"v1,omitempty"`
}

// PlanLimits returns the limiters for a sandbox's work group. On a hybrid host they lie beneath
// the v1 groups of process pid, so that whatever limits those have still hold.
func (t Tree) PlanLimits(l policy.Limits, work Group, pid int) ([]Limiter, error) {
	var limiters []Limiter
	for _, need := range []struct {
		controller string
		set        bool
	}{{Memory, l.Memory > 0}, {CPU, l.CPU > 0}, {PIDs, l.Processes > 0}} {
		if !need.set {
			continue
		}
		if mount := t.mounts[need.controller]; mount != "" {
			own, err := proc.Cgroups(pid)
			if err != nil {
				return nil, err
			}
			name := t.Label() + "-" + sandboxID(work.parent().base())
			limiters = append(limiters, Limiter{need.controller, Group(mount).Child(own[need.controller]).Child(name), true})
		} else if t.Has(need.controller) {
			limiters = append(limiters, Limiter{need.controller, work, false})
		} else {
			return nil, fmt.Errorf("the policy sets a limit, but this host has no %s cgroup controller; enable it or remove the limit", need.controller)
		}
	}
	return limiters, nil
}

// Has reports whether the host has a controller, in either version.
func (t Tree) Has(controller string) bool {
	available, _ := os.ReadFile(Group(t.Mount()).File("cgroup.controllers"))
	return t.mounts[controller] != "" || slices.Contains(strings.Fields(string(available)), controller)
}

// Prepare makes a limiter's group able to hold a limit.
func (t Tree) Prepare(l Limiter) error {
	if l.V1 {
		return l.Group.Create()
	}
	above := []Group{Group(t.Mount()), t.Group, l.Group.parent()}
	if t.InSystemd() {
		above = above[2:] // the others are systemd's, which has enabled it there for the scope
	}
	for _, g := range above {
		if err := g.set("cgroup.subtree_control", "+"+l.Controller); errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("the policy sets a limit, but the %s controller cannot be enabled while processes are in the cgroup %s itself, "+
				"as at the top of a container; move them to a group beneath it, or remove the limit", l.Controller, g)
		} else if err != nil {
			return fmt.Errorf("enable the %s controller: %w", l.Controller, err)
		}
	}
	return nil
}

// Apply sets the limit. Memory gets no swap on top, where the kernel counts swap.
func (l Limiter) Apply(limits policy.Limits) error {
	g, bytes, quota := l.Group, strconv.FormatInt(limits.Memory, 10), int64(limits.CPU*cpuPeriod)
	optional := func(err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	var err error
	switch {
	case l.Controller == PIDs:
		err = g.set("pids.max", strconv.FormatInt(limits.Processes, 10))
	case l.Controller == CPU && l.V1:
		err = errors.Join(g.set("cpu.cfs_period_us", strconv.Itoa(cpuPeriod)), g.set("cpu.cfs_quota_us", fmt.Sprint(g.withinParents(quota))))
	case l.Controller == CPU:
		err = g.set("cpu.max", fmt.Sprint(quota, cpuPeriod))
	case l.V1:
		err = errors.Join(g.set("memory.limit_in_bytes", bytes), optional(g.set("memory.memsw.limit_in_bytes", bytes)))
	default:
		err = errors.Join(g.set("memory.max", bytes), optional(g.set("memory.swap.max", "0")))
	}
	if err != nil {
		return fmt.Errorf("set the %s limit: %w", l.Controller, err)
	}
	return nil
}

// withinParents lowers a v1 quota to that of any group above g. Version 2 does so by itself, where
// version 1 refuses the larger one.
func (g Group) withinParents(quota int64) int64 {
	number := func(file string) (n int64) {
		text, _ := os.ReadFile(g.File(file))
		n, _ = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		return n
	}
	for g = g.parent(); ; g = g.parent() {
		theirs, period := number("cpu.cfs_quota_us"), number("cpu.cfs_period_us")
		if period == 0 { // above the hierarchy
			return quota
		} else if theirs > 0 {
			quota = min(quota, theirs*cpuPeriod/period)
		}
	}
}

// Hits returns how often the limit has killed a process, refused one, or held the sandbox back.
func (l Limiter) Hits() uint64 {
	switch {
	case l.Controller == PIDs:
		return l.Group.counter("pids.events", "max")
	case l.Controller == CPU:
		return l.Group.counter("cpu.stat", "nr_throttled")
	case l.V1:
		return l.Group.counter("memory.oom_control", "oom_kill")
	}
	return l.Group.counter("memory.events", "oom_kill")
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
			all = append(all, Destination{l.Group, Group(t.mounts[l.Controller]), l.Controller})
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
