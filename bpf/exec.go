package bpf

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cilium/ebpf"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/policy"
)

// execTableOf is exec_table_of in c/trace/exec.h.
func execTableOf(sandbox uint64) uint64 { return sandbox << 1 }

// JudgeExecs has the kernel kill each process of the sandbox that executes a program which p refuses. A later
// call puts another policy in force in one step. If it fails, the earlier one holds.
func (s *Sandbox) JudgeExecs(p *policy.Policy) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errRemoved
	}
	if err := s.k.startExecCheck(); err != nil {
		return fmt.Errorf("load the programs that judge each exec: %w", err)
	}
	if err := s.k.putTable(execTableOf(s.id), newExecTable(p)); err != nil {
		return err
	}
	s.execTable = execTableOf(s.id)
	return nil
}

// JudgesExecs reports whether this daemon or an earlier one has called JudgeExecs.
func (s *Sandbox) JudgesExecs() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.execTable != 0
}

// newExecTable lays out the table that c/trace/exec.c reads. Older daemons' tables begin with the same words.
func newExecTable(p *policy.Policy) *table {
	paths, commands := p.ExecAutomata()
	t := newTable(0, paths, commands)
	if p.File(policy.Exec, "").Allowed {
		t.words[obj.ExecExecLayoutANONYMOUS_WORD] = 1
	}
	return t
}

// execOrder is the order in which the programs run at each exec. exec.c says why there are so many.
var execOrder = []string{
	obj.ExecProgOnExecFirst,
	obj.ExecProgOnExecSpare, obj.ExecProgOnExecSpare,
	obj.ExecProgOnExecStop, obj.ExecProgOnExecStop, obj.ExecProgOnExecStop,
	obj.ExecProgOnExecUnjudged,
}

// startExecCheck attaches exec.c's programs unless they are attached. Most policies never need them, so
// the daemon's start does not wait for that.
func (k *Kernel) startExecCheck() error {
	k.execCheck.Lock()
	defer k.execCheck.Unlock()
	set := programSet{prefix: "exec-", version: obj.ExecVersion(), attach: k.attachExecCheck, detach: detachExecCheck}
	dir, err := k.attachSet(set)
	if err != nil {
		return err
	}
	return k.detachSet(set, dir)
}

func (k *Kernel) attachExecCheck(dir string) error {
	spec, err := obj.LoadExec()
	if err != nil {
		return err
	}
	return k.attachToExecs(dir, spec, execOrder)
}

// attachToExecs attaches a copy of a program for each time that order names it. Each pin is named for its place there.
func (k *Kernel) attachToExecs(dir string, spec *ebpf.CollectionSpec, order []string) error {
	programs := spec.Programs
	spec.Programs = map[string]*ebpf.ProgramSpec{}
	for i, name := range order {
		spec.Programs[strconv.Itoa(i)] = programs[name].Copy()
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()
	for i := range order {
		name := strconv.Itoa(i)
		pin := filepath.Join(dir, name)
		program, tracepoint := objects.Programs[name], spec.Programs[name].AttachTo
		if program.Type() == ebpf.TracePoint {
			if err := attachThroughPerf(pin, tracepoint, program); err != nil {
				slog.Warn("only the spare programs judge execs; "+
					"from Linux 7.0, heavy load can then have an allowed one killed", "error", err)
			}
		} else if err := attachTracepoint(pin, tracepoint, program); err != nil {
			return err
		}
	}
	return nil
}

// detachExecCheck detaches the last programs first. They kill whatever the earlier ones have not judged.
func detachExecCheck(dir string) error {
	pins, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, pin := range slices.Backward(pins) {
		if err := detachTracepoint(filepath.Join(dir, pin.Name())); err != nil {
			return err
		}
	}
	return os.Remove(dir)
}
