package cgroup

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/agentd/agentd/internal/linux/proc"
)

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
