package cgroup

import (
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

func limitsOf(l policy.Limits) Limits { return Limits{l.Memory, l.CPU, l.Processes} }

// Deprecated: use proc.SignalCgroup.
func Signal(mount, name string, signals ...unix.Signal) { proc.SignalCgroup(mount, name, signals...) }

// Deprecated: use Limiters.
func (t Tree) PlanLimits(l policy.Limits, work Group, pid int) ([]Limiter, error) {
	return t.Limiters(limitsOf(l), work, pid)
}

// Deprecated: use Set.
func (l Limiter) Apply(limits policy.Limits) error { return l.Set(limitsOf(limits)) }

// Deprecated: use SetOuter.
func (t Tree) Share(l Limiter, limits policy.Limits) error { return t.SetOuter(l, limitsOf(limits)) }

// Deprecated: use InForce.
func (l Limiter) Narrow(limits policy.Limits) policy.Limits {
	n := l.InForce(limitsOf(limits))
	return policy.Limits{Memory: n.Memory, CPU: n.CPU, Processes: n.Processes, Time: limits.Time}
}
