package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/linux/proc"
)

const cpuset = "cpuset"

// helperControllers lists the v1 controllers in which the helpers join the caller's groups. pids is left out
// for the reason that Limiters gives. A broker has one thread for each waiting call, so the limit bounds it anyway.
var helperControllers = []string{Memory, CPU, "cpuacct", cpuset, "blkio", "devices", "hugetlb", "net_cls", "net_prio"}

// Membership holds a process's group for each v1 controller, and under "" the one for v2.
type Membership map[string]Group

// Of returns the groups of a process.
func (m Mounts) Of(pid int) (Membership, error) {
	names, err := proc.Cgroups(pid)
	if err != nil {
		return nil, err
	}
	groups := Membership{}
	for controller, name := range names {
		if m[controller] == "" {
			continue
		}
		if strings.HasPrefix(name+"/", "/../") {
			return nil, fmt.Errorf("process %d is outside agentd's cgroup namespace, so its limits cannot be read; "+
				"run an agentd beside it", pid)
		}
		groups[controller] = Group(m[controller]).Child(name)
	}
	return groups, nil
}

// Inherited is what the groups of a sandbox's first process hold it to. A process leaves its v2 group for
// the sandbox's, so those limits are copied. It stays in its v1 groups, and the helpers join it there.
type Inherited struct {
	// From holds that process's groups.
	From   Membership
	limits ceilings
	// sets holds cpuset.cpus and cpuset.mems, where they are narrower than the tree's.
	sets map[string]string
}

// Inherited reads the limits of a process.
func (t Tree) Inherited(pid int) (in Inherited, err error) {
	if in.From, err = t.mounts.Of(pid); err != nil {
		return in, err
	}
	if in.limits, err = in.From[""].limitsBeyond(t.Group); err != nil {
		return in, fmt.Errorf("read the limits of process %d: %w", pid, err)
	}
	in.sets = in.From[""].setsBeyond(t.Group)
	return in, nil
}

// controllers lists the v2 controllers that the limits need.
func (in Inherited) controllers() []string {
	var names []string
	for s := range in.limits {
		names = append(names, s.controller())
	}
	if len(in.sets) > 0 {
		names = append(names, cpuset)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Inherit copies the limits to a sandbox, all of whose groups exist by now.
func (t Tree) Inherit(in Inherited, work Group) error {
	for _, controller := range in.controllers() {
		if err := work.enable(controller); err != nil {
			return err
		}
	}
	sandbox := work.parent()
	var all []Group
	for _, name := range sandbox.Children() {
		all = append(all, sandbox.Child(name))
	}
	for s, value := range in.limits {
		groups := all
		if s == pidsMax {
			groups = []Group{work}
		} else if scopeProperties[s] != "" || !t.InSystemd() {
			groups = []Group{work, sandbox}
		}
		for _, g := range groups {
			if err := g.tighten(s, value); err != nil {
				return fmt.Errorf("give the sandbox its caller's %s: %w", s.file, err)
			}
		}
	}
	for file, list := range in.sets {
		for _, g := range all {
			if err := g.set(file, list); err != nil {
				return fmt.Errorf("give the sandbox its caller's %s: %w", file, err)
			}
		}
	}
	// The kernel ignores a set that shares nothing with the one above.
	for file, list := range in.From[""].setsBeyond(work) {
		return fmt.Errorf("the caller's %s is %s, and sandboxes cannot have that; add it to the %[1]s of %[3]s",
			file, list, t.Group)
	}
	return t.tellSystemd(sandbox)
}

// Enlist moves a helper into the v1 groups that count the sandbox's work.
func (t Tree) Enlist(helper int, in Inherited, limiters []Limiter) error {
	present, err := t.mounts.Of(helper)
	if err != nil {
		return err
	}
	wanted := map[string]Group{} // by mount, since controllers can share a hierarchy
	for _, controller := range helperControllers {
		if in.From[controller] != present[controller] {
			wanted[t.mounts[controller]] = in.From[controller]
		}
	}
	for _, l := range limiters {
		if l.V1 && l.Shared {
			wanted[t.mounts[l.Controller]] = l.helpersV1()
		}
	}
	for _, g := range wanted {
		if err := g.add(helper); err != nil {
			return fmt.Errorf("move a helper of the sandbox into %s: %w", g, err)
		}
	}
	return nil
}

// setsBeyond returns g's processors and memory nodes, by file, where a process in other may use any more.
func (g Group) setsBeyond(other Group) map[string]string {
	sets := map[string]string{}
	if g.contains(other) {
		return sets
	}
	for _, kind := range []string{"cpus", "mems"} {
		own := g.effectiveSet(kind)
		if own != "" && !subset(other.effectiveSet(kind), own) {
			sets["cpuset."+kind] = own
		}
	}
	return sets
}

// effectiveSet returns a list such as "0-3,8", or "" if the hierarchy has no cpuset controller.
func (g Group) effectiveSet(kind string) string {
	for _, above := range g.lineage() {
		for _, file := range []string{"cpuset." + kind + ".effective", "cpuset.effective_" + kind} {
			if text, err := proc.Read(above.File(file)); !errors.Is(err, fs.ErrNotExist) {
				return strings.TrimSpace(string(text))
			}
		}
	}
	return ""
}

// subset compares two lists as the kernel prints them, with each range as long as it can be.
func subset(list, of string) bool {
	outer := parseRanges(of)
	for _, r := range parseRanges(list) {
		if !slices.ContainsFunc(outer, func(o numberRange) bool { return o.low <= r.low && r.high <= o.high }) {
			return false
		}
	}
	return true
}

type numberRange struct{ low, high int }

func parseRanges(list string) (ranges []numberRange) {
	for part := range strings.SplitSeq(list, ",") {
		var low, high int
		if n, _ := fmt.Sscanf(part, "%d-%d", &low, &high); n > 0 { // a single number has no second half
			ranges = append(ranges, numberRange{low, max(low, high)})
		}
	}
	return ranges
}

// Admit returns why a process in the groups of m would escape a limit if it were moved to the destinations,
// or if a broker in the groups of helper worked for it. helper is nil if the broker does no such work.
//
// A lower limit on processes is no reason: nearly every systemd unit has one, and they differ. The
// sandbox's is lowered to it instead.
func (m Membership) Admit(destinations []Destination, helper Membership) error {
	counted := Membership{}
	for _, controller := range helperControllers {
		if helper[controller] != "" {
			counted[controller] = helper[controller]
		}
	}
	for _, d := range destinations {
		counted[d.Controller] = d.Group
	}
	for _, controller := range slices.Sorted(maps.Keys(counted)) {
		if err := m[controller].admitTo(counted[controller], controller); err != nil {
			return err
		}
	}
	return nil
}

func (g Group) admitTo(sandbox Group, controller string) error {
	if g.contains(sandbox) {
		return nil
	}
	escapes := func(file, value string) error {
		return fmt.Errorf("its cgroup %s is held to a %s of %s, and the sandbox is not", g, file, value)
	}
	limits, err := g.limitsBeyond(sandbox)
	if err != nil {
		return fmt.Errorf("its limits cannot be read: %w", err)
	}
	for _, s := range limits.sorted() {
		if s != pidsMax {
			return escapes(s.file, s.format(limits[s]))
		}
	}
	for file, list := range g.setsBeyond(sandbox) {
		return escapes(file, list)
	}
	if controller == "devices" && !g.allowsDevicesOf(sandbox) {
		return fmt.Errorf("its cgroup %s has a list of devices that is not the sandbox's", g)
	}
	processes, limited := limits[pidsMax]
	if !limited {
		return nil
	}
	if controller == "" {
		if err := sandbox.enable(PIDs); err != nil {
			return err
		}
	}
	if running, _ := proc.List(sandbox.File("pids.current")); len(running) == 1 && int64(running[0]) >= processes {
		return fmt.Errorf("its cgroup %s may have %d processes, and the sandbox has %d already",
			g, processes, running[0])
	}
	return sandbox.tighten(pidsMax, processes)
}

// allowsDevicesOf reports whether a v1 group lists every device that other does.
func (g Group) allowsDevicesOf(other Group) bool {
	own, err := proc.Read(g.File("devices.list"))
	if err != nil {
		return false
	}
	theirs, err := proc.Read(other.File("devices.list"))
	return err == nil && (string(own) == "a *:* rwm\n" || bytes.Equal(own, theirs))
}
