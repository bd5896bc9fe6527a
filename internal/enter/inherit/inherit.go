// Package inherit keeps a sandbox from being less confined than the processes that enter it were.
//
// A process takes its own confinement along, but for two things. It leaves its v2 cgroup, and under the
// landlock engine the broker makes its file calls. What can be given to the sandbox's cgroups and to the
// broker is given at the start. A process that would still lose anything is refused.
package inherit

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/proc"
)

const (
	// A new sandbox takes over its caller's limits, while one that exists can only be compared with them.
	startAnew = "confine it in a sandbox of its own, which takes that over"
	useLSM    = "leave the sandbox or profile that confines it and put those rules in the policy, " +
		"or use the lsm engine (see agentctl doctor)"
)

// Rights are what the kernel's checks on files go by, besides the user and the primary group.
type Rights struct {
	Groups       []uint32
	Capabilities uint32
}

// RightsOf returns those that a thread has, or would have in a sandbox.
func RightsOf(uid uint32, status proc.Status) Rights {
	return Rights{status.IDs("Groups"), identity.KeptCapabilities(uid, uint32(status.Number("CapPrm", 16)))}
}

// Terms describes a sandbox to the check of a process that is about to enter it. It is plain data, so
// that the process that attaches can make the check while a tree is stopped.
type Terms struct {
	Inspector    bpf.Inspector
	UID, GID     uint32
	Mounts       cgroup.Mounts
	Destinations []cgroup.Destination
	// Broker is nil if the broker makes no file calls.
	Broker *Broker
	// Outside names what the sandbox can have done outside, such as its host tools, or is empty.
	Outside string
	// Root is the mount of the sandbox's root folder.
	Root uint64
	// Profile is the AppArmor profile that its broker has from its container, or empty.
	Profile string

	// admitted holds the memberships that have passed, since most of a tree shares one.
	admitted []cgroup.Membership
}

// Broker is a broker that makes file calls for its sandbox.
type Broker struct {
	Rights
	Cgroups cgroup.Membership
}

// Admit returns why a process, which has these threads, would be less confined in the sandbox than it is.
func (t *Terms) Admit(pid int, threads []int) error {
	if err := t.admitCgroups(pid); err != nil {
		return err
	}
	return t.AdmitThreads(pid, threads)
}

func (t *Terms) admitCgroups(pid int) error {
	groups, err := t.Mounts.Of(pid)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(t.admitted, func(other cgroup.Membership) bool { return maps.Equal(groups, other) }) {
		return nil
	}
	var helper cgroup.Membership
	if t.Broker != nil {
		helper = t.Broker.Cgroups
	}
	err = admitPrograms(groups[""], t.Destinations[0].Group)
	if err == nil {
		err = groups.Admit(t.Destinations, helper) // last, since it may lower a limit
	}
	if err != nil {
		return fmt.Errorf("process %d would be less confined in the sandbox than it is now: %w; %s",
			pid, err, startAnew)
	}
	t.admitted = append(t.admitted, groups)
	return nil
}

// AdmitThreads is the part of Admit that needs neither Mounts nor Destinations.
func (t *Terms) AdmitThreads(pid int, threads []int) error {
	for _, tid := range threads {
		if err := t.admitThread(tid); err != nil {
			return fmt.Errorf("process %d %w", pid, err)
		}
	}
	return nil
}

func (t *Terms) admitThread(tid int) error {
	if t.Broker == nil && t.Outside == "" {
		return nil
	}
	confinement, err := t.fileConfinement(tid)
	switch {
	case err != nil:
		return fmt.Errorf("cannot be examined: %w", err)
	case confinement != "" && t.Broker != nil:
		return fmt.Errorf("%s, and the broker would make its file calls outside that; %s", confinement, useLSM)
	case confinement != "":
		return fmt.Errorf("%s, and the policy's %s would run outside that; take them out of the policy",
			confinement, t.Outside)
	case t.Broker == nil:
		return nil
	}
	status, err := proc.ReadStatus(tid)
	if err != nil {
		return fmt.Errorf("cannot be examined: %w", err)
	}
	if err := t.admitRights(RightsOf(t.UID, status)); err != nil {
		return err
	}
	// Any other verdict of a filter's either outranks the sandbox's trap, or allows the call.
	if status.Int("Seccomp_filters") > 0 {
		defers, err := t.Inspector.HasDeferringFilter(tid)
		if err != nil {
			return fmt.Errorf("has a seccomp filter that cannot be read (%w); %s", err, useLSM)
		}
		if defers {
			return errors.New("has a seccomp filter that leaves calls to a tracer or a listener, and the broker " +
				"would take them first; start it outside the sandbox or tracer that installed the filter")
		}
	}
	if !HasRoot(tid, t.Root) {
		return errors.New("has another root folder than its mount namespace, and the broker would make its " +
			"file calls outside that; use pivot_root, or the lsm engine")
	}
	return nil
}

// fileConfinement says what security module confines a thread and not agentd, or returns "".
func (t *Terms) fileConfinement(tid int) (string, error) {
	inDomain, err := t.Inspector.HasOwnDomain(tid)
	if err != nil {
		return "", err
	}
	if inDomain {
		return "is in a Landlock domain of its own", nil
	}
	if t.Profile != "" && Profile(tid) == t.Profile {
		return "", nil
	}
	return confiningLabel(tid)
}

func (t *Terms) admitRights(own Rights) error {
	for _, group := range t.Broker.Groups {
		if group != t.GID && group != identity.ProcGroup && !slices.Contains(own.Groups, group) {
			return fmt.Errorf("is not in group %d, and the sandbox's broker would make its file calls with it; %s",
				group, startAnew)
		}
	}
	if lacking := t.Broker.Capabilities &^ own.Capabilities; lacking != 0 {
		return fmt.Errorf("lacks capabilities (mask %#x) with which the sandbox's broker would make its file calls; %s",
			lacking, startAnew)
	}
	return nil
}

// HasRoot reports whether a thread's root folder is on that very mount. A chroot to another mount of the same folder,
// such as a read-only one, is not.
func HasRoot(tid int, mount uint64) bool {
	theirs, _ := proc.MountOf(unix.AT_FDCWD, proc.Path(tid, "root/"))
	return theirs != 0 && theirs == mount
}
