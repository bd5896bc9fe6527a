package cgroup

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/linux/systemd"
)

const scopePrefix, scopeSuffix = "agentd-", ".scope"

// scopeProperties has systemd's names for the limits that the work and the helpers share.
var scopeProperties = map[setting]string{
	memoryMax: "MemoryMax", {file: "memory.high"}: "MemoryHigh", swapMax: "MemorySwapMax",
	cpuMax: "CPUQuotaPerSecUSec",
}

// InSystemd reports whether the tree is a slice, and its sandboxes are systemd scopes.
func (t Tree) InSystemd() bool { return t.systemd != nil }

// Label returns agentd-HASH, which names whatever else the daemon keeps in the kernel.
func (t Tree) Label() string { return strings.TrimSuffix(t.base(), ".slice") }

// Create makes the tree if it does not exist.
func (t Tree) Create() error {
	if t.InSystemd() {
		return t.systemd.StartSlice(t.base())
	}
	return t.Group.Create()
}

// Remove removes an empty tree.
func (t Tree) Remove() error {
	if t.InSystemd() {
		if err := t.systemd.Stop(t.base()); err != nil {
			return err
		}
	}
	return t.Group.Remove()
}

// Sandbox returns the group of a sandbox.
func (t Tree) Sandbox(id string) Group {
	if t.InSystemd() {
		return t.Child(scopePrefix + id + scopeSuffix)
	}
	return t.Child(id)
}

// Sandboxes lists the sandboxes that have a group.
func (t Tree) Sandboxes() []string {
	ids := t.Children()
	for i, name := range ids {
		ids[i] = sandboxID(name)
	}
	return ids
}

func sandboxID(group string) string {
	return strings.TrimSuffix(strings.TrimPrefix(group, scopePrefix), scopeSuffix)
}

// Register makes a sandbox's group a systemd scope, if the tree is a slice. That must start with a process, so the
// one in helpers is lent to it. The lsm engine ends with its pins, so they must stay mounted until the unit has ended.
func (t Tree) Register(helpers Group, description, pins string, limiters []Limiter, inherited Inherited) error {
	if !t.InSystemd() {
		return nil
	}
	pids, err := helpers.Processes()
	if len(pids) == 0 {
		return errors.Join(errors.New("the sandbox's broker has died"), err)
	}
	scope := systemd.Scope{
		Name: helpers.parent().base(), Slice: t.base(), Description: description, PID: pids[0], Mount: pins,
	}
	needed := inherited.controllers()
	for _, l := range limiters {
		if !l.V1 {
			needed = append(needed, l.Controller)
		}
	}
	// systemd knows no others. pids is always there, for a process that joins from a unit with a TasksMax.
	for _, controller := range []string{Memory, CPU, PIDs, cpuset, "io"} {
		if controller == PIDs || slices.Contains(needed, controller) {
			scope.Controllers = append(scope.Controllers, controller)
		}
	}
	if err := t.systemd.StartScope(scope); err != nil {
		return err
	}
	return helpers.add(scope.PID)
}

// tellSystemd makes the limits of a sandbox's group the properties of its unit. systemd would otherwise
// reset them at its next reload.
func (t Tree) tellSystemd(scope Group) error {
	if !t.InSystemd() {
		return nil
	}
	properties := map[string]uint64{}
	for s, name := range scopeProperties {
		own := ceilings{}
		if err := unlessMissing(own.read(scope, s.file)); err != nil {
			return err
		}
		value, limited := own[s]
		if s == cpuMax {
			value *= 1e6 / cpuPeriod
		}
		if limited {
			properties[name] = uint64(value)
		}
	}
	if len(properties) == 0 {
		return nil
	}
	return t.systemd.SetLimits(scope.base(), properties)
}

// Stopped reports whether systemd was told to stop a sandbox's unit.
func (t Tree) Stopped(id string) bool {
	return t.InSystemd() && t.systemd.Stopped(t.Sandbox(id).base())
}

// Erase kills what is in a sandbox's groups, and removes them.
func (t Tree) Erase(id string) error {
	group := t.Sandbox(id)
	if err := group.Kill(); err != nil {
		return err
	}
	// systemd may never learn that a group was empty if it is removed at once. If it cannot be told,
	// the group is left for it to find.
	if t.InSystemd() {
		if err := t.systemd.Stop(group.base()); err != nil {
			return err
		}
	}
	return group.Remove()
}

// Unit returns the innermost service or systemd scope in a cgroup's name, or "".
func Unit(name string) string {
	for _, part := range slices.Backward(strings.Split(name, "/")) {
		if kind := path.Ext(part); kind == ".service" || kind == scopeSuffix {
			return part
		}
	}
	return ""
}
