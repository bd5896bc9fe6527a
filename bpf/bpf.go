// Package bpf loads agentd's BPF programs and fills their maps: the network policy on a cgroup,
// the lsm engine, and the tracepoints that report what the kernel decided.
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
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -type address -type doomed_socket -type name_verdict -type source -type event -type event_type -type file_op -type guard -type member_flags -type list -type receiver net net.c
//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -no-global-types trace trace.c
//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -no-global-types -type table_layout -type automaton -type label lsm lsm.c
//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -no-global-types pids pids.c

// Kernel is one daemon's programs and maps. They stay in force when it is closed, and the next
// one to be loaded in the same place takes over its maps. So the pinned maps' layouts, and the
// tables', are a stored format: a change to one needs a migration.
type Kernel struct {
	pins string
	maps netMaps
	// network holds the network programs by their hook.
	network map[ebpf.AttachType]*ebpf.Program
	// onSysExit is nil where Landlock has tracepoints.
	onSysExit *ebpf.Program
	// tables holds the lsm engine's automata, each a map made from table.
	tables *ebpf.Map
	table  *ebpf.MapSpec
	// types and pids are needed only while programs are loaded.
	types *btf.Cache
	pids  pidNamespace

	mu       sync.Mutex
	watchers int // the sandboxes that need the sys_exit program
	watching bool
	unwatch  *time.Timer
	// inherited holds what an earlier daemon left in the maps, until Add claims it or Sweep.
	inherited map[uint64]*Sandbox
}

// Load mounts a BPF file system at pins if there is none, and attaches the programs to cgroup.
func Load(pins, cgroup string) (*Kernel, error) {
	if err := rlimit.RemoveMemlock(); err != nil {
		return nil, fmt.Errorf("BPF cannot be used here (%w); it needs CONFIG_BPF_SYSCALL, and a container must be privileged", err)
	}
	if err := mount(pins); err != nil {
		return nil, err
	}
	k := &Kernel{pins: pins, types: btf.NewCache()}
	var err error
	k.pids, err = ownPidNamespace(k.types)
	if err != nil {
		return nil, fmt.Errorf("run a BPF program (that needs Linux 6.1 with BTF and CONFIG_BPF_EVENTS): %w", err)
	}
	if err := k.loadNet(cgroup); err != nil {
		return nil, fmt.Errorf("load the network programs (they need Linux 6.1 with BTF and cgroup BPF): %w", err)
	}
	if err := k.loadTrace(); err != nil {
		return nil, fmt.Errorf("load the tracepoint programs (they need CONFIG_BPF_EVENTS): %w", err)
	}
	if _, err := loadInspector(k.types); err != nil { // now, while the kernel's types are at hand
		return nil, err
	}
	if err := k.openTables(); err != nil {
		return nil, fmt.Errorf("make the map of file rules: %w", err)
	}
	return k, errors.Join(k.followAddresses(), k.inherit())
}

func (k *Kernel) load(spec *ebpf.CollectionSpec) (*ebpf.Collection, error) {
	err := errors.Join(spec.Variables["pid_level"].Set(k.pids.level), spec.Variables["pid_namespace"].Set(k.pids.inode))
	if err != nil {
		return nil, err
	}
	return ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: k.pins}, Cache: k.types})
}

func (k *Kernel) loadNet(cgroup string) error {
	spec, err := loadNet()
	if err != nil {
		return err
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	k.network = map[ebpf.AttachType]*ebpf.Program{}
	for name, program := range spec.Programs {
		k.network[program.AttachType] = objects.DetachProgram(name)
	}
	if err := k.Guard(cgroup); err != nil {
		return err
	}
	return objects.Assign(&k.maps)
}

// Guard attaches the network programs to a cgroup.
func (k *Kernel) Guard(cgroup string) error {
	dir, err := os.Open(cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	for hook, program := range k.network {
		if err := attach(int(dir.Fd()), program, hook); err != nil {
			return fmt.Errorf("attach to %s: %w", hook, err)
		}
	}
	return nil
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

// Mounted reports whether dir is a BPF file system, as it is from [Load] to [Unload].
func Mounted(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.BPF_FS_MAGIC
}

func mount(dir string) error {
	if Mounted(dir) {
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

// Unload removes the pins, and with them the LSM and tracepoint programs. The network programs go with
// their cgroup.
func Unload(pins string) error {
	if !Mounted(pins) {
		return nil
	}
	// The mount may live on in other namespaces, so the pins are removed one by one.
	entries, err := os.ReadDir(pins)
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".debug") { // the kernel's own
			err = errors.Join(err, os.RemoveAll(filepath.Join(pins, e.Name())))
		}
	}
	return errors.Join(err, unix.Unmount(pins, unix.MNT_DETACH), os.Remove(pins))
}
