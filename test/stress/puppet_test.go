//go:build e2e

package stress

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/agentd/agentd/test/internal/harness"
)

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

var probePath = sync.OnceValues(func() (string, error) { return harness.Rig.Install("/proc/self/exe", probeName) })

// once makes every attempt once.
var once = order{Attempts: everyAttempt, Threads: 1, Rounds: 1, Patience: 200 * time.Millisecond}

// puppet is a running probe.
type puppet struct {
	*exec.Cmd
	c       *harness.Case
	in, out *os.File
	reports *json.Decoder
}

// confinedProbe returns the command that runs a probe under the rules, and more of them.
func confinedProbe(c *harness.Case, more string) *exec.Cmd {
	return c.Ctl(slices.Concat([]string{"run", "--allow-read", harness.Rig.Bin}, c.Flags(rules+more),
		[]string{"--", probeName})...)
}

func startPuppet(c *harness.Case, cmd *exec.Cmd) *puppet {
	c.Helper()
	in, out := c.StartPiped(cmd)
	p := &puppet{Cmd: cmd, c: c, in: in, out: out, reports: json.NewDecoder(out)}
	p.tell(order{})
	return p
}

// tell gives an order, and returns the report of the one before.
func (p *puppet) tell(o order) (r report) {
	p.c.Helper()
	p.c.Must(json.NewEncoder(p.in).Encode(o))
	p.c.Must(p.out.SetReadDeadline(time.Now().Add(patience)))
	if err := p.reports.Decode(&r); err != nil {
		p.c.Fatalf("the probe did not answer: %v", err)
	}
	return r
}

// refusals ends the order, of which nothing may have been allowed.
func (p *puppet) refusals() map[string]uint64 {
	p.c.Helper()
	r := p.tell(order{})
	if len(r.Allowed) > 0 {
		p.c.Errorf("wrongly allowed: %v", r.Allowed)
	}
	if r.Broken != "" {
		p.c.Errorf("allowed work failed: %s", r.Broken)
	}
	return r.Refused
}

func (p *puppet) end() {
	p.c.Helper()
	p.in.Close()
	if status := p.c.Wait(p.Cmd); status != 0 {
		p.c.Errorf("the probe exited %d", status)
	}
}

// onceAndExit is the whole input of a probe that makes every attempt once.
func onceAndExit() []byte {
	text, _ := json.Marshal(once) // numbers and strings
	return append(text, "{}"...)
}

func feedOnce(cmd *exec.Cmd) *exec.Cmd {
	cmd.Stdin = bytes.NewReader(onceAndExit())
	return cmd
}

// judge reads the output of such a probe, which may have been cut short, and says whether it is whole.
func judge(out string) (whole bool, err error) {
	for reports := json.NewDecoder(bytes.NewReader([]byte(out))); ; {
		var r report
		if reports.Decode(&r) != nil {
			return whole, nil
		}
		if len(r.Allowed) > 0 {
			return true, fmt.Errorf("wrongly allowed: %v", r.Allowed)
		}
		whole = r.Refused != nil
	}
}
