package bpf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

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

func hasArguments(kernel *btf.Spec, tracepoint string, want map[int]string) bool {
	var typedef *btf.Typedef
	if kernel.TypeByName("btf_trace_"+tracepoint, &typedef) != nil {
		return false
	}
	pointee := func(t btf.Type) btf.Type {
		if p, ok := btf.As[*btf.Pointer](t); ok {
			return btf.UnderlyingType(p.Target)
		}
		return &btf.Void{}
	}
	proto, ok := pointee(typedef.Type).(*btf.FuncProto)
	for i, name := range want {
		// The prototype has a context before the tracepoint's own arguments.
		ok = ok && i+1 < len(proto.Params) && pointee(proto.Params[i+1].Type).TypeName() == name
	}
	return ok
}

func (k *Kernel) loadTrace(types *btf.Cache, load loader) error {
	spec, err := loadTrace()
	if err != nil {
		return err
	}
	kernel, err := types.Kernel()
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
	objects, err := load(spec)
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

// watch counts the sandboxes that need the sys_exit program. It slows every system call on the
// host a little, so it is attached only while there is one.
func (k *Kernel) watch(delta int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	var err error
	if k.watchers == 0 && delta > 0 {
		if err = k.attachTracepoint(sysExitProgram, "sys_exit", k.onSysExit); err != nil {
			return err
		}
	}
	if k.watchers += delta; k.watchers == 0 {
		err = k.detachTracepoint(sysExitProgram)
	}
	return err
}
