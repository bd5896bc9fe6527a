package bpf

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"

	"github.com/agentd/agentd/bpf/obj"
)

// pointees names, by position, the structs that arguments point to. An argument that is no pointer has "".
type pointees map[int]string

// landlockPrograms read their tracepoints' arguments by position. A tracepoint is no stable
// interface, so they are used only if each argument is a pointer to the struct named here.
var landlockPrograms = map[string]pointees{
	obj.TraceProgOnDenyFs:       {3: "landlock_blockers", 4: "path"},
	obj.TraceProgOnDenyPtrace:   {4: "task_struct"},
	obj.TraceProgOnDenyAbstract: {4: "sock"},
}

func pointee(t btf.Type) btf.Type {
	if p, ok := btf.As[*btf.Pointer](t); ok {
		return btf.UnderlyingType(p.Target)
	}
	return &btf.Void{}
}

// takes reports whether each of the numbered parameters points to the struct named.
func takes(params []btf.FuncParam, want pointees) bool {
	for i, name := range want {
		if i >= len(params) || pointee(params[i].Type).TypeName() != name {
			return false
		}
	}
	return true
}

func hasArguments(kernel *btf.Spec, tracepoint string, want pointees) bool {
	var typedef *btf.Typedef
	if kernel.TypeByName("btf_trace_"+tracepoint, &typedef) != nil {
		return false
	}
	proto, ok := pointee(typedef.Type).(*btf.FuncProto)
	return ok && takes(proto.Params[1:], want) // a context comes before the tracepoint's own arguments
}

func (k *Kernel) loadTrace() error {
	spec, err := obj.LoadTrace()
	if err != nil {
		return err
	}
	kernel, err := k.types.Kernel()
	if err != nil {
		return err
	}
	hasTracepoints := true
	for name, args := range landlockPrograms {
		hasTracepoints = hasTracepoints && hasArguments(kernel, spec.Programs[name].AttachTo, args)
	}
	if hasTracepoints {
		delete(spec.Programs, obj.TraceProgOnSysExit)
	} else {
		for name := range landlockPrograms {
			delete(spec.Programs, name)
		}
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	k.sysExit.program = objects.DetachProgram(obj.TraceProgOnSysExit)
	k.sysExit.pin = filepath.Join(k.pins, obj.TraceProgOnSysExit)
	for name, program := range objects.Programs {
		if err := attachTracepoint(filepath.Join(k.pins, name), spec.Programs[name].AttachTo, program); err != nil {
			return err
		}
	}
	return nil
}

// SeesLandlock reports whether Landlock's refusals are seen through its own tracepoints. If not,
// only refused opens and execs are, and only for sandboxes with [Config.WatchOpens].
func (k *Kernel) SeesLandlock() bool { return k.sysExit.program == nil }

// attachTracepoint pins the link, so that events gather while no daemon runs.
func attachTracepoint(pin, tracepoint string, program *ebpf.Program) error {
	l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
	if err != nil {
		return err
	}
	defer l.Close()
	if err := detachTracepoint(pin); err != nil {
		return err
	}
	return l.Pin(pin)
}

// detachTracepoint detaches at once. After a mere unpinning the kernel would do it later,
// and meanwhile a successor would report each event a second time.
func detachTracepoint(pin string) error {
	old, err := link.LoadPinnedLink(pin, nil)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(pin), old.Close())
}

// sysExitTracer reports refused opens where Landlock has no tracepoints. Its program slows every system call
// on the host a little, so it is attached only while a sandbox needs it.
type sysExitTracer struct {
	program *ebpf.Program // nil where Landlock has tracepoints
	pin     string

	mu       sync.Mutex
	users    int
	attached bool
	idle     *time.Timer
}

func (t *sysExitTracer) acquire() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.attached {
		if err := attachTracepoint(t.pin, "sys_exit", t.program); err != nil {
			return err
		}
		t.attached = true
	}
	t.users++
	return nil
}

func (t *sysExitTracer) release() {
	t.mu.Lock()
	t.users--
	t.mu.Unlock()
	t.detachIfIdle()
}

// detachIfIdle waits a while first. Attaching rewrites the kernel's code on every CPU, which one short command
// after another should not do.
func (t *sysExitTracer) detachIfIdle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle != nil {
		t.idle.Stop()
	}
	t.idle = time.AfterFunc(5*time.Second, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.users == 0 && detachTracepoint(t.pin) == nil {
			t.attached = false
		}
	})
}
