//go:build e2e

package stress

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// Each flood lasts until another user's sandboxes have come and gone.
func TestDenialFloods(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	loud, other := tr.user(rig.UID), tr.user(rig.OtherUID)
	flood := startPuppet(loud, confinedProbe(loud, ""))
	l := tr.openLedger()
	for _, o := range slices.Repeat([]order{
		{Attempts: []string{"read"}, Threads: 16},
		{Attempts: []string{"connect"}, Threads: 16},
		{Attempts: []string{"write", "protect", "syscall"}, Threads: 4},
		{Attempts: []string{lookupAttempt}, Threads: 4},
	}, size(1, 10)) {
		o.Rounds = size(1000, 2000)
		o.Endless = true
		o.Patience = patience
		flood.tell(o)
		var slowest time.Duration
		for range 3 {
			began := time.Now()
			other.Allowed(rules, "echo >file")
			slowest = max(slowest, time.Since(began))
		}
		refused := flood.refusals()
		for _, name := range o.Attempts {
			if refused[name] < uint64(o.Rounds*o.Threads) {
				t.Errorf("%s was refused only %d times", name, refused[name])
			}
		}
		t.Logf("%v; the slowest run beside it took %v", refused, slowest.Round(time.Millisecond))
		l.add(refused)
	}
	l.balance()
	flood.end()
	tr.end()
}

// The daemon gets so little of the CPU that it never catches up. A sandbox's end must not wait for that.
func TestFloodHoldsUpNobody(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	loud, other := tr.user(rig.UID), tr.user(rig.OtherUID)
	flood, bystander := startPuppet(loud, confinedProbe(loud, "")), startPuppet(other, confinedProbe(other, ""))
	var over atomic.Bool
	var brake sync.WaitGroup
	release := func() {
		over.Store(true)
		brake.Wait()
	}
	defer release()
	tr.stopped(func() {
		flood.tell(order{Attempts: []string{"read"}, Threads: 2, Rounds: 15_000})
		flood.tell(order{Attempts: []string{"read"}, Threads: 2, Endless: true})
	})
	brake.Go(func() {
		for ; !over.Load(); time.Sleep(5 * time.Millisecond) {
			tr.stopped(func() { time.Sleep(40 * time.Millisecond) })
		}
	})
	other.OK(other.Ctl("kill", other.Sandbox))
	release()
	other.Wait(bystander.Cmd)
	flood.refusals()
	flood.end()
	tr.end()
}

func TestFloodCrowdsOutNobody(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	loud, quiet := tr.user(rig.UID), tr.user(rig.OtherUID)
	flood, bystander := startPuppet(loud, confinedProbe(loud, "")), startPuppet(quiet, confinedProbe(quiet, ""))
	unaided := []string{"read", "connect", "write", "syscall"} // by the daemon
	denials := func() (n uint64) {
		for _, e := range harness.Rows[audit.Event](quiet, "events", "--denied", "--sandbox", quiet.Sandbox) {
			n += e.Count
		}
		return n
	}
	const rounds = 20
	before, l := denials(), tr.openLedger()
	tr.stopped(func() {
		flood.tell(order{Attempts: unaided, Threads: 2, Rounds: 12_000})
		l.add(flood.refusals())
		bystander.tell(order{Attempts: unaided, Threads: 1, Rounds: rounds})
		l.add(bystander.refusals())
	})
	if l.balance() == 0 {
		t.Error("the flood filled no buffer")
	}
	if got := denials() - before; got != uint64(rounds*len(unaided)) {
		t.Errorf("%d of the bystander's %d denials were recorded", got, rounds*len(unaided))
	}
	flood.end()
	bystander.end()
	tr.end()
}

func TestForkStorms(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	c, other := tr.user(rig.UID), tr.user(rig.OtherUID)
	const limit = 24
	// Each process wants children, each of which wants more; but there are at most 256, should the limit fail.
	script := harness.Python(`
import os, time
def fork():
    while True:
        try:
            return os.fork()
        except BlockingIOError:
            open("refused", "w").close()
            time.sleep(0.002)
for _ in range(8):
    fork()
time.sleep(600)
`)
	for round := range size(3, 30) {
		c.Plain("rm -f refused")
		run := c.Confined(fmt.Sprintf("limits: {processes: %d}", limit), "exec "+script)
		var said strings.Builder
		run.Stderr = &said
		c.Start(run)
		c.Until("a fork to be refused", func() bool { return c.Do(c.Command("test", "-e", "refused")).Status == 0 })
		tr.works(other)
		if n := describe(c).Processes; n > limit || n < 2 {
			t.Errorf("the sandbox has %d processes", n)
		}
		if round%3 == 1 {
			c.OK(c.Ctl("pause", c.Sandbox))
		}
		if round%3 == 2 {
			c.Must(run.Process.Kill())
			c.Wait(run)
			continue
		}
		c.OK(c.Ctl("kill", c.Sandbox))
		status := c.Wait(run)
		fails(c, harness.Result{Status: status, Err: said.String()}, 137, "limit of 24 processes")
	}
	tr.end()
}
