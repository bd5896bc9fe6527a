package bpf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
)

const (
	execProgram    = "on_exec"
	sysExitProgram = "on_sys_exit"
)

// landlockPrograms read their tracepoints' arguments by position. A tracepoint is no stable
// interface, so they are used only if each argument is a pointer to the struct named here.
var landlockPrograms = map[string]map[int]string{
	"on_deny_fs":       {3: "landlock_blockers", 4: "path"},
	"on_deny_ptrace":   {4: "task_struct"},
	"on_deny_abstract": {4: "sock"},
}

func pointee(t btf.Type) btf.Type {
	if p, ok := btf.As[*btf.Pointer](t); ok {
		return btf.UnderlyingType(p.Target)
	}
	return &btf.Void{}
}

// takes reports whether each of the numbered parameters points to the struct named.
func takes(params []btf.FuncParam, want map[int]string) bool {
	for i, name := range want {
		if i >= len(params) || pointee(params[i].Type).TypeName() != name {
			return false
		}
	}
	return true
}

func hasArguments(kernel *btf.Spec, tracepoint string, want map[int]string) bool {
	var typedef *btf.Typedef
	if kernel.TypeByName("btf_trace_"+tracepoint, &typedef) != nil {
		return false
	}
	proto, ok := pointee(typedef.Type).(*btf.FuncProto)
	return ok && takes(proto.Params[1:], want) // a context comes before the tracepoint's own arguments
}

func (k *Kernel) loadTrace() error {
	spec, err := loadTrace()
	if err != nil {
		return err
	}
	kernel, err := k.types.Kernel()
	if err != nil {
		return err
	}
	wanted := []string{execProgram}
	for name, args := range landlockPrograms {
		if !hasArguments(kernel, spec.Programs[name].AttachTo, args) {
			wanted = []string{execProgram, sysExitProgram}
			break
		}
		wanted = append(wanted, name)
	}
	for name := range spec.Programs {
		if !slices.Contains(wanted, name) {
			delete(spec.Programs, name)
		}
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	k.onSysExit = objects.DetachProgram(sysExitProgram)
	for name, program := range objects.Programs {
		if err := k.attachTracepoint(name, spec.Programs[name].AttachTo, program); err != nil {
			return err
		}
	}
	return nil
}

// SeesLandlock reports whether Landlock's refusals are seen through its own tracepoints. If not,
// only refused opens and execs are, and only for sandboxes with [Config.WatchOpens].
func (k *Kernel) SeesLandlock() bool { return k.onSysExit == nil }

// attachTracepoint pins the link, so that events gather while no daemon runs.
func (k *Kernel) attachTracepoint(name, tracepoint string, program *ebpf.Program) error {
	l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
	if err != nil {
		return err
	}
	defer l.Close()
	if err := k.detachTracepoint(name); err != nil {
		return err
	}
	return l.Pin(filepath.Join(k.pins, name))
}

// detachTracepoint detaches at once. Merely unpinning would leave that to the kernel's leisure,
// and meanwhile a successor would report each event a second time.
func (k *Kernel) detachTracepoint(name string) error {
	pin := filepath.Join(k.pins, name)
	old, err := link.LoadPinnedLink(pin, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(os.Remove(pin), old.Close())
}

// linger is how long the sys_exit program stays after the last sandbox that needed it. Attaching
// it rewrites the kernel's code on every CPU, which one short command after another should not do.
const linger = 5 * time.Second

// watch counts the sandboxes that need the sys_exit program. It slows every system call on the
// host a little, so it is attached only while there is one.
func (k *Kernel) watch(delta int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if delta > 0 && !k.watching {
		if err := k.attachTracepoint(sysExitProgram, "sys_exit", k.onSysExit); err != nil {
			return err
		}
		k.watching = true
	}
	if k.unwatch != nil {
		k.unwatch.Stop()
	}
	if k.watchers += delta; k.watchers == 0 {
		k.unwatch = time.AfterFunc(linger, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			if k.watchers == 0 && k.detachTracepoint(sysExitProgram) == nil {
				k.watching = false
			}
		})
	}
	return nil
}
