package bpf

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

//go:generate go tool bpf2go -target amd64,arm64 -cflags "-Wall -Werror -mcpu=v3" -no-global-types -type stage_layout -type kill_cause exec exec.c

// KillCause is why a process was killed at the end of an exec.
type KillCause uint32

// The causes.
const (
	// KillRefused says that the policy refuses a file that the kernel had loaded.
	KillRefused = KillCause(execKillCauseKILL_REFUSED)
	// KillUnjudged says that no verdict could be reached.
	KillUnjudged = KillCause(execKillCauseKILL_UNJUDGED)
)

// Killed is for a File event. It is 0 if the process lives on.
func (e Event) Killed() KillCause { return KillCause(e.detail) }

// execTableOf is exec_table_of in exec.h.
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
	t, err := newExecTable(p)
	if err != nil {
		return err
	}
	pages, err := s.k.writePages(t)
	if err != nil {
		return err
	}
	if s.execTable != 0 {
		defer pages.Close()
		return s.k.tables.Update(s.execTable, pages, ebpf.UpdateExist)
	}
	if err := s.k.enterTable(execTableOf(s.id), pages); err != nil {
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

// stage is what a policy is until some of its grants end. exec.c describes how it is laid out.
type stage struct {
	policy *policy.Policy
	// end is zero for the last stage.
	end time.Time
}

// stagesOf leaves out the stages that there is no room for, so their grants end early unless a
// daemon writes the table again. It does whenever one ends.
func stagesOf(p *policy.Policy) ([]stage, error) {
	var stages []stage
	for rules := p.Rules; !rules.Expiry().IsZero(); {
		end := rules.Expiry()
		rules, _ = rules.At(end)
		if _, paths := rules.Differs(p.Rules); !paths {
			continue
		}
		stages = append(stages, stage{p, end})
		if len(stages) == int(execStageLayoutMAX_STAGES)-1 {
			rules = rules.Lasting()
		}
		var err error
		p, err = policy.Compile(rules)
		if err != nil {
			return nil, err
		}
	}
	return append(stages, stage{policy: p}), nil
}

func newExecTable(p *policy.Policy) (*table, error) {
	const stageWords = int(execStageLayoutSTAGE_WORDS)
	stages, err := stagesOf(p)
	if err != nil {
		return nil, err
	}
	t := &table{from: uint32(stageWords * int(execStageLayoutMAX_STAGES))}
	t.grow(t.from)
	for i, s := range stages {
		paths, commands, _ := s.policy.Automata()
		end := uint64(math.MaxUint64)
		if !s.end.IsZero() {
			end = taiNanoseconds(s.end)
		}
		var words [stageWords]uint32
		words[execStageLayoutSTAGE_PATHS] = t.add(paths)
		words[execStageLayoutSTAGE_COMMANDS] = t.add(commands)
		words[execStageLayoutSTAGE_END_LOW] = uint32(end)
		words[execStageLayoutSTAGE_END_HIGH] = uint32(end >> 32)
		if s.policy.File(policy.Exec, "").Allowed {
			words[execStageLayoutSTAGE_ANONYMOUS] = 1
		}
		copy(t.words[i*stageWords:], words[:])
	}
	return t, t.checkSize()
}

// taiNanoseconds gives a time by the one clock of BPF's that follows the wall clock. It is ahead of
// that by a whole number of leap seconds.
func taiNanoseconds(at time.Time) uint64 {
	var tai unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_TAI, &tai) // this clock always exists
	ahead := time.Until(time.Unix(tai.Unix())).Round(time.Second)
	return uint64(at.Unix())*uint64(time.Second) + uint64(at.Nanosecond()) + uint64(ahead)
}

const execPins = "exec-"

// execOrder is the order in which the programs run at each exec. exec.c says why there are so many.
var execOrder = []string{
	execProgOnExecFirst,
	execProgOnExecSpare, execProgOnExecSpare,
	execProgOnExecStop, execProgOnExecStop, execProgOnExecStop,
	execProgOnExecUnjudged,
}

var (
	startingExecCheck sync.Mutex
	execVersion       = sync.OnceValue(func() string { return fmt.Sprintf("%.8x", sha256.Sum256(_ExecBytes)) })
)

// startExecCheck attaches exec.c's programs unless they are attached. Most policies never need them, so
// the daemon's start does not wait for that. An earlier version's stay in force until these are.
func (k *Kernel) startExecCheck() error {
	startingExecCheck.Lock()
	defer startingExecCheck.Unlock()
	current := fmt.Sprintf("%s%s-%d-%d", execPins, execVersion(), k.pids.level, k.pids.inode) // all are built in
	if _, err := os.Stat(filepath.Join(k.pins, current)); err != nil {
		if err := k.attachExecCheck(current); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(k.pins)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), execPins) && e.Name() != current {
			err = errors.Join(err, k.detachExecCheck(e.Name()))
		}
	}
	return err
}

// attachExecCheck pins the programs in a folder, which gets its name only when all are in it.
func (k *Kernel) attachExecCheck(folder string) error {
	spec, err := loadExec()
	if err != nil {
		return err
	}
	// A pin's name is its place in the order in which the programs run.
	programs := spec.Programs
	spec.Programs = map[string]*ebpf.ProgramSpec{}
	for i, name := range execOrder {
		spec.Programs[strconv.Itoa(i)] = programs[name].Copy()
	}
	objects, err := k.load(spec)
	if err != nil {
		return err
	}
	defer objects.Close()

	draft := folder + "-draft"
	if err := k.detachExecCheck(draft); err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Join(k.pins, draft), 0o700); err != nil {
		return err
	}
	for i := range execOrder {
		name := strconv.Itoa(i)
		pin, tracepoint, program := filepath.Join(draft, name), spec.Programs[name].AttachTo, objects.Programs[name]
		if program.Type() == ebpf.TracePoint {
			if err := k.attachThroughPerf(pin, tracepoint, program); err != nil {
				slog.Warn("only the spare programs judge execs; from Linux 7.0, heavy load can then have an allowed one killed",
					"error", err)
			}
		} else if err := k.attachTracepoint(pin, tracepoint, program); err != nil {
			return errors.Join(err, k.detachExecCheck(draft))
		}
	}
	return os.Rename(filepath.Join(k.pins, draft), filepath.Join(k.pins, folder))
}

// detachExecCheck removes a folder of programs. The last to run go first: left without their judges, they
// would kill every process that executes anything.
func (k *Kernel) detachExecCheck(folder string) error {
	pins, err := os.ReadDir(filepath.Join(k.pins, folder))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, pin := range slices.Backward(pins) {
		if err := k.detachTracepoint(filepath.Join(folder, pin.Name())); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(k.pins, folder))
}
