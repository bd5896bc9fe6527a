// Package bpf loads agentd's BPF programs and fills their maps: the network policy on a cgroup,
// and the tracepoints that report what the kernel decided.
//
// The C sources beside it are under either the MIT licence or the GPL, version 2.
package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -type address -type event -type event_type -type member_flags -type list net net.c
//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -no-global-types trace trace.c

// Kernel is one daemon's programs and maps. They stay in force when it is closed, and the next
// one to be loaded in the same place takes over its maps.
type Kernel struct {
	pins string
	maps netMaps
	// onSysExit is nil where Landlock has tracepoints.
	onSysExit *ebpf.Program

	mu       sync.Mutex
	watchers int // the sandboxes that need the sys_exit program
	// inherited holds what an earlier daemon left in the maps, until Add claims it or Sweep.
	inherited map[uint64]*Sandbox
}

// Load mounts a BPF file system at pins if there is none, and attaches the programs to cgroup.
func Load(pins, cgroup string) (*Kernel, error) {
	if err := rlimit.RemoveMemlock(); err != nil {
		return nil, err
	}
	if err := mount(pins); err != nil {
		return nil, err
	}
	level, err := pidLevel()
	if err != nil {
		return nil, err
	}
	types := btf.NewCache()
	load := func(spec *ebpf.CollectionSpec) (*ebpf.Collection, error) {
		if err := spec.Variables["pid_level"].Set(level); err != nil {
			return nil, err
		}
		return ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: pins}, Cache: types})
	}
	k := &Kernel{pins: pins}
	if err := k.loadNet(cgroup, load); err != nil {
		return nil, fmt.Errorf("load the network programs (they need Linux 6.1 with BTF and cgroup BPF): %w", err)
	}
	if err := k.loadTrace(types, load); err != nil {
		return nil, fmt.Errorf("load the tracepoint programs (they need CONFIG_BPF_EVENTS): %w", err)
	}
	return k, k.inherit()
}

type loader func(*ebpf.CollectionSpec) (*ebpf.Collection, error)

func (k *Kernel) loadNet(cgroup string, load loader) error {
	spec, err := loadNet()
	if err != nil {
		return err
	}
	objects, err := load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	dir, err := os.Open(cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	for name, program := range objects.Programs {
		if err := attach(int(dir.Fd()), program, spec.Programs[name].AttachType); err != nil {
			return fmt.Errorf("attach %s: %w", name, err)
		}
	}
	return objects.Assign(&k.maps)
}

// attach puts program on the cgroup, replacing an earlier daemon's in one step. It makes no link:
// a link ends with its pin, as when a mount namespace goes, but this lasts as long as the cgroup.
func attach(cgroup int, program *ebpf.Program, hook ebpf.AttachType) error {
	attached, err := link.QueryPrograms(link.QueryOptions{Target: cgroup, Attach: hook})
	if err != nil {
		return err
	}
	options := link.RawAttachProgramOptions{Target: cgroup, Program: program, Attach: hook, Flags: unix.BPF_F_ALLOW_MULTI}
	if len(attached.Programs) > 0 {
		old, err := ebpf.NewProgramFromID(attached.Programs[0].ID)
		if err != nil {
			return err
		}
		defer old.Close()
		options.Anchor = link.ReplaceProgram(old)
	}
	return link.RawAttachProgram(options)
}

func mounted(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.BPF_FS_MAGIC
}

func mount(dir string) error {
	if mounted(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("agentd", dir, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return fmt.Errorf("mount a BPF file system at %s: %w", dir, err)
	}
	return nil
}

// Unload removes the pins, and with them the tracepoint programs. The network programs go with
// their cgroup.
func Unload(pins string) error {
	if !mounted(pins) {
		return nil
	}
	// The mount may live on in other namespaces, so the pins are removed one by one.
	entries, err := os.ReadDir(pins)
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".debug") { // the kernel's own
			err = errors.Join(err, os.Remove(filepath.Join(pins, e.Name())))
		}
	}
	return errors.Join(err, unix.Unmount(pins, unix.MNT_DETACH), os.Remove(pins))
}

// pidLevel returns how many pid namespaces lie above this process's, as far as /proc shows.
func pidLevel() (uint32, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ := strings.Cut(rest, "\n")
	return uint32(max(len(strings.Fields(line))-1, 0)), nil
}
