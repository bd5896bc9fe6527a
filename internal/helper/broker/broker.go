// Package broker judges the system calls that Landlock cannot: one small process for each
// sandbox, which has its user's rights and outlives the daemon.
//
// It follows one rule. A trapped call may continue only where Landlock's own grant is no wider
// than the policy, because the kernel reads the caller's memory and descriptors anew. Every other
// call the broker performs itself, on its own copy of the arguments, through descriptors.
//
// table.go lists the trapped calls, and resolve.go is the only code that turns a name into a file.
package broker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/helper/restart"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// Config is what a broker needs to know besides the rules. It reads both on its standard input.
type Config struct {
	Plan Plan
	// Compiled spares it compiling the rules anew.
	Compiled []byte
	// Cgroup is the sandbox's, as /proc/PID/cgroup spells it, and Procs the file that lists it.
	Cgroup, Procs string
	// KillAt, if set, ends the sandbox even when no daemon runs to enforce its time limit.
	KillAt time.Time
	// Tether, if set, is a process with whose end the sandbox ends, and TetherStarted its start time.
	Tether        int
	TetherStarted uint64
}

// The descriptors that a broker inherits.
const (
	controlFD   = 3 // a listening socket, for the daemon
	killFD      = 4 // the sandbox's cgroup.kill
	programFD   = 5 // its own program
	freezeFD    = 6 // the sandbox's cgroup.freeze
	nameLocksFD = 7 // see namelocks.go
)

// A broker starts with room for the garbage that reading its rules leaves, since the first trap waits for that.
// Once it has settled it gives that back, and keeps little.
const (
	startGCPercent, gcPercent = 400, 100
	settleTime                = 200 * time.Millisecond
)

type broker struct {
	// ready is closed once the rules are in force, and all up to domains is set.
	ready chan struct{}
	Config
	live  liveRules
	table map[int32]entry
	uid   uint32
	// readable and writable are what Landlock grants.
	readable, writable grantSet
	// ownFiles is /proc/self/fd, and memfdDevice the device of every memfd.
	ownFiles    int
	memfdDevice uint64
	// domains is 1 while all of the sandbox is in one Landlock domain.
	domains atomic.Int32

	tracer   *restart.Tracer
	affinity affinityGuard
	tasks    taskCache
	sockets  ownSockets
	events   *relay.Queue
	watch    watchdog
	overseer overseer
}

// Main runs a broker until it is killed or fails.
func Main() error {
	helper.ShowName()
	slowMonitor()
	liftLimits()
	uid, err := takeIdentity()
	if err = cmp.Or(err, letInterrupt()); err != nil {
		return err
	}
	b := &broker{uid: uid, events: relay.NewQueue(), ready: make(chan struct{})}
	unix.Close(programFD)
	b.tracer = b.newTracer()
	b.affinity.survey()
	// The command need not wait for the rules to be read. Its first trap does.
	failed := make(chan error)
	go func() { failed <- b.events.Serve(os.NewFile(controlFD, "control"), b.handleRequest) }()
	if err := b.configure(json.NewDecoder(os.Stdin)); err != nil {
		return err
	}
	if !b.KillAt.IsZero() {
		time.AfterFunc(time.Until(b.KillAt), b.expire)
	}
	if b.Tether != 0 {
		go b.followTether()
	}
	b.watch.start()
	close(b.ready)
	time.AfterFunc(settleTime, func() {
		debug.SetGCPercent(gcPercent)
		debug.FreeOSMemory()
	})
	return <-failed
}

// configure reads the rules while the daemon compiles them, and then what it has made of them.
func (b *broker) configure(in *json.Decoder) (err error) {
	var rules policy.Rules
	if err := cmp.Or(in.Decode(&rules), in.Decode(&b.Config)); err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	if err := b.live.compile(Update{&rules, b.Plan.Hidden}, b.Compiled); err != nil {
		return err
	}
	b.Compiled = nil
	b.table = newTable(b.live.get().policy, &b.Plan)
	b.readable, b.writable = b.Plan.grants()
	if b.ownFiles, err = unix.Open("/proc/self/fd", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open /proc/self/fd: %w", err)
	}
	if b.memfdDevice, err = memfdDevice(); err != nil {
		return fmt.Errorf("memfd_create: %w", err)
	}
	return nil
}

// expire happens only if no daemon has ended the sandbox by now.
func (b *broker) expire() {
	if left, _ := proc.List(b.Procs); len(left) > 0 {
		limit := b.live.get().rules.Limits.Time.String()
		b.events.Add(audit.Facts{
			Kind: audit.Limit, Op: "time", Verdict: audit.Deny, Target: limit, Rule: "limits.time", Layer: "broker",
			Reason: "The time limit of " + limit + " was reached while agentd was not running, and every process was killed.",
		})
	}
	_, _ = unix.Write(killFD, []byte("1")) // it fails only once the cgroup is gone
}

// followTether kills the sandbox when the unit that it came from has killed its tether.
func (b *broker) followTether() {
	if p, err := proc.PinStarted(b.Tether, b.TetherStarted); err == nil {
		p.Wait()
	}
	// A tether may die while the attach is still under way, so one kill might come too soon.
	for said := false; ; time.Sleep(time.Second) {
		if left, _ := proc.List(b.Procs); len(left) == 0 {
			continue
		}
		if !said {
			said = true
			b.events.Add(audit.Facts{
				Kind: audit.Lifecycle, Op: "kill", Verdict: audit.Info, Layer: "broker",
				Reason: "Every process was killed, along with the tether in the unit that they came from.",
			})
		}
		_, _ = unix.Write(killFD, []byte("1")) // it fails only once the cgroup is gone
	}
}

func memfdDevice() (uint64, error) {
	fd, err := unix.MemfdCreate("", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return stat.Dev, err
}
