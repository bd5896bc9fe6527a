package sandbox

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/policy"
)

const (
	// grace is the time between SIGTERM and SIGKILL at the time limit.
	grace         = 5 * time.Second
	limitInterval = 250 * time.Millisecond
)

// limits sets a sandbox's limits in its cgroups, and records when they are reached.
type limits struct {
	tree   cgroup.Tree
	record *state.Record
	policy func() *policy.Policy
	events *events.Recorder

	mu   sync.Mutex
	hits map[string]uint64 // by controller, as last recorded
}

// limitOps names each controller's limit in events.
var limitOps = map[string]string{cgroup.Memory: "memory", cgroup.CPU: "cpu", cgroup.PIDs: "processes"}

func (l *limits) wanted() cgroup.Limits { return cgroupLimits(l.policy().Limits) }

func cgroupLimits(limits policy.Limits) cgroup.Limits {
	return cgroup.Limits{Memory: limits.Memory, CPU: limits.CPU, Processes: limits.Processes}
}

func (l *limits) each(do func(cgroup.Limiter) error) error {
	for _, limiter := range l.record.Limiters {
		if err := do(limiter); err != nil {
			return err
		}
	}
	return nil
}

func (l *limits) apply() error {
	return l.each(func(limiter cgroup.Limiter) error { return limiter.Set(l.wanted()) })
}

// share has the helpers' work count against the limits. It follows the entry of a process, so that
// a small limit does not slow the start.
func (l *limits) share(h *helpers) error {
	err := l.each(func(limiter cgroup.Limiter) error { return l.tree.SetOuter(limiter, l.wanted()) })
	if err != nil {
		return err
	}
	if err := l.tree.SpareHelpers(h.groups.work, h.cgroups()...); err != nil {
		return fmt.Errorf("keep the broker from being killed first for memory: %w", err)
	}
	return nil
}

// release frees the helpers, after the end of the sandbox's processes.
func (l *limits) release() {
	for _, limiter := range l.record.Limiters {
		limiter.Release()
	}
}

// recall counts an event that an earlier daemon recorded.
func (l *limits) recall(e *audit.Event) {
	for controller, op := range limitOps {
		if e.Kind == audit.Limit && e.Op == op {
			l.hits[controller] += e.Count
		}
	}
}

// report records what the cgroups' limits have done since the last call.
func (l *limits) report() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, limiter := range l.record.Limiters {
		before, now := l.hits[limiter.Controller], limiter.Hits()
		if now <= before {
			continue
		}
		l.hits[limiter.Controller] = now
		reached := limiter.InForce(l.wanted()) // the caller's may be the one
		switch op := limitOps[limiter.Controller]; {
		case limiter.Controller == cgroup.Memory:
			l.add(op, formatSize(reached.Memory), audit.Deny, now-before,
				"The memory limit of %s was reached, and the kernel killed the process that used the most.")
		case limiter.Controller == cgroup.PIDs:
			l.add(op, strconv.FormatInt(reached.Processes, 10), audit.Deny, now-before,
				"The limit of %s processes and threads was reached, and a new one was refused.")
		case before == 0: // throttling goes on for as long as the work does
			l.add(op, strconv.FormatFloat(reached.CPU, 'f', -1, 64), audit.Info, 1,
				"The CPU limit of %s cores was reached, and the work is being slowed to it.")
		}
	}
}

// killedForMemory reports whether the memory limit has had any process killed, as last recorded.
func (l *limits) killedForMemory() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hits[cgroup.Memory] > 0
}

func (l *limits) reportTime() {
	l.add(events.TimeLimit, l.policy().Limits.Time.String(), audit.Deny, 1, "The time limit of %s was reached, "+
		"and every process was sent SIGTERM, with SIGKILL to follow after "+grace.String()+".")
}

// add takes a sentence with a place for the value.
func (l *limits) add(op, value string, verdict audit.Verdict, count uint64, sentence string) {
	l.events.Add(audit.Event{Count: count, Facts: audit.Facts{
		Kind: audit.Limit, Op: op, Verdict: verdict, Target: value, Rule: "limits." + op, Layer: "cgroup",
		Reason: fmt.Sprintf(sentence, value),
	}})
}

func formatSize(bytes int64) string {
	switch {
	case bytes%(1<<30) == 0:
		return fmt.Sprintf("%dGiB", bytes>>30)
	case bytes%(1<<20) == 0:
		return fmt.Sprintf("%dMiB", bytes>>20)
	}
	return fmt.Sprintf("%d bytes", bytes)
}
