package inherit

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/cgroup"
)

// filterHooks are where a cgroup's BPF programs can refuse something. systemd's DevicePolicy=, IPAddressDeny=,
// SocketBindDeny= and RestrictNetworkInterfaces= are such programs.
var filterHooks = []ebpf.AttachType{
	ebpf.AttachCGroupDevice, ebpf.AttachCGroupSysctl, ebpf.AttachLSMCgroup,
	ebpf.AttachCGroupInetIngress, ebpf.AttachCGroupInetEgress, ebpf.AttachCGroupInetSockCreate,
	ebpf.AttachCGroupInet4Bind, ebpf.AttachCGroupInet6Bind,
	ebpf.AttachCGroupInet4PostBind, ebpf.AttachCGroupInet6PostBind,
	ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect, ebpf.AttachCgroupUnixConnect,
	ebpf.AttachCGroupUDP4Sendmsg, ebpf.AttachCGroupUDP6Sendmsg, ebpf.AttachCgroupUnixSendmsg,
	ebpf.AttachCGroupGetsockopt, ebpf.AttachCGroupSetsockopt,
}

// CopyPrograms gives the group "to" the filters that apply to the group "from".
func CopyPrograms(from, to cgroup.Group) error {
	return eachMissing(from, to, func(target int, hook ebpf.AttachType, program *ebpf.Program) error {
		options := link.RawAttachProgramOptions{
			Target: target, Program: program, Attach: hook, Flags: unix.BPF_F_ALLOW_MULTI,
		}
		if err := link.RawAttachProgram(options); err != nil {
			return fmt.Errorf("give the sandbox the %s filter of its caller's cgroup %s: %w", hook, from, err)
		}
		return nil
	})
}

func admitPrograms(from, to cgroup.Group) error {
	return eachMissing(from, to, func(_ int, hook ebpf.AttachType, _ *ebpf.Program) error {
		kind := "network or other BPF"
		if hook == ebpf.AttachCGroupDevice {
			kind = "device"
		}
		return fmt.Errorf("its cgroup %s has a %s filter, and the sandbox has not", from, kind)
	})
}

// eachMissing calls do for each filter that applies to "from" and not to "to". target is a descriptor of the latter.
func eachMissing(from, to cgroup.Group, do func(target int, hook ebpf.AttachType, p *ebpf.Program) error) error {
	source, err := os.Open(string(from))
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Open(string(to))
	if err != nil {
		return err
	}
	defer target.Close()
	for _, hook := range filterHooks {
		missing, err := missingAt(hook, source, target)
		if err != nil {
			return fmt.Errorf("list the filters of the cgroup %s: %w", from, err)
		}
		for _, id := range missing {
			program, err := ebpf.NewProgramFromID(id)
			if err != nil {
				return fmt.Errorf("open a filter of the cgroup %s: %w", from, err)
			}
			if err := errors.Join(do(int(target.Fd()), hook, program), program.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}

func missingAt(hook ebpf.AttachType, source, target *os.File) ([]ebpf.ProgramID, error) {
	wanted, err := effective(source, hook)
	if err != nil || len(wanted) == 0 {
		return nil, err
	}
	present, err := effective(target, hook)
	return slices.DeleteFunc(wanted, func(id ebpf.ProgramID) bool {
		return slices.Contains(present, id) || slices.ContainsFunc(present, func(other ebpf.ProgramID) bool {
			return sameCode(id, other)
		})
	}), err
}

// effective lists the programs that run for a group, those from the groups above included.
func effective(group *os.File, hook ebpf.AttachType) ([]ebpf.ProgramID, error) {
	query := link.QueryOptions{Target: int(group.Fd()), Attach: hook, QueryFlags: unix.BPF_F_QUERY_EFFECTIVE}
	found, err := link.QueryPrograms(query)
	if errors.Is(err, unix.EINVAL) {
		return nil, nil // this kernel lacks the hook
	}
	if err != nil {
		return nil, err
	}
	var ids []ebpf.ProgramID
	for _, program := range found.Programs {
		ids = append(ids, program.ID)
	}
	return ids, nil
}

// sameCode reports whether two programs are sure to decide alike. systemd loads a unit's anew at each reload.
func sameCode(a, b ebpf.ProgramID) bool {
	tag := tagWithoutMaps(a)
	return tag != "" && tag == tagWithoutMaps(b)
}

// tagWithoutMaps returns the hash of a program's code, or "" if more than the code decides what it does.
func tagWithoutMaps(id ebpf.ProgramID) string {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return ""
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return ""
	}
	if maps, _ := info.MapIDs(); len(maps) > 0 {
		return ""
	}
	return info.Tag
}
