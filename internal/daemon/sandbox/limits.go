package sandbox

import (
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
)

const (
	// grace is the time between SIGTERM and SIGKILL at the time limit.
	grace         = 5 * time.Second
	limitInterval = 250 * time.Millisecond
	timeLimit     = "time"
)

func (s *Sandbox) applyLimits() error {
	for _, l := range s.Limiters {
		if err := l.Apply(s.policy().Limits); err != nil {
			return err
		}
	}
	return nil
}

// limitHelpers has the helpers' work count against the limits. It follows the entry of a process, so that
// a small limit does not slow the start.
func (s *Sandbox) limitHelpers() error {
	for _, l := range s.Limiters {
		if err := s.m.tree.Share(l, s.policy().Limits); err != nil {
			return err
		}
	}
	if err := s.m.tree.SpareHelpers(s.work(), s.helperGroups()...); err != nil {
		return fmt.Errorf("keep the broker from being killed first for memory: %w", err)
	}
	return nil
}

// releaseHelpers follows the end of the sandbox's processes.
func (s *Sandbox) releaseHelpers() {
	for _, l := range s.Limiters {
		l.Release()
	}
}

func formatSize(bytes int64) string {
	for i, unit := range []string{"GiB", "MiB"} {
		if size := int64(1) << (30 - 10*i); bytes%size == 0 {
			return strconv.FormatInt(bytes/size, 10) + unit
		}
	}
	return strconv.FormatInt(bytes, 10) + " bytes"
}

// reportHits records what the cgroup limits have done since the last call. s.mu is held.
func (s *Sandbox) reportHits() {
	for _, l := range s.Limiters {
		before, now := s.hits[l.Controller], l.Hits()
		if now <= before {
			continue
		}
		s.hits[l.Controller] = now
		limits := l.Narrow(s.policy().Limits) // the caller's may be the one that was reached
		switch l.Controller {
		case cgroup.Memory:
			value := formatSize(limits.Memory)
			s.hit("memory", value, audit.Deny, now-before, "The memory limit of "+value+" was reached, and the kernel killed the process that used the most.")
		case cgroup.PIDs:
			value := strconv.FormatInt(limits.Processes, 10)
			s.hit("processes", value, audit.Deny, now-before, "The limit of "+value+" processes and threads was reached, and a new one was refused.")
		case cgroup.CPU:
			if value := strconv.FormatFloat(limits.CPU, 'f', -1, 64); before == 0 { // it goes on for as long as the work does
				s.hit("cpu", value, audit.Info, 1, "The CPU limit of "+value+" cores was reached, and the work is being slowed to it.")
			}
		}
	}
}

func (s *Sandbox) hit(limit, value string, verdict audit.Verdict, count uint64, sentence string) {
	s.add(audit.Event{Count: count, Facts: audit.Facts{
		Kind: audit.Limit, Op: limit, Verdict: verdict, Target: value, Rule: "limits." + limit, Reason: sentence, Layer: "cgroup",
	}})
}

// expire asks every process to end.
func (s *Sandbox) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return
	}
	s.overtime = true
	if limit := s.policy().Limits.Time; s.inUse() {
		s.hit(timeLimit, limit.String(), audit.Deny, 1,
			fmt.Sprintf("The time limit of %s was reached, and every process was sent SIGTERM, with SIGKILL to follow after %s.", limit, grace))
	}
	// Whatever fails here, SIGKILL follows.
	cgroup.Signal(s.m.tree.Mount(), s.m.tree.Name(s.work()), unix.SIGTERM, unix.SIGCONT)
	_ = s.work().Freeze(false)
}
