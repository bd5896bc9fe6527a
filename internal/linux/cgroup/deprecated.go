package cgroup

import (
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// Deprecated: use proc.SignalCgroup.
func Signal(mount, name string, signals ...unix.Signal) { proc.SignalCgroup(mount, name, signals...) }

// Deprecated: use Limiters.
func (t Tree) PlanLimits(l policy.Limits, work Group, pid int) ([]Limiter, error) {
	return t.Limiters(Limits{l.Memory, l.CPU, l.Processes}, work, pid)
}
