package cgroup

import (
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// Signal signals the processes of a group.
//
// Deprecated: use proc.SignalCgroup.
func Signal(mount, name string, signals ...unix.Signal) { proc.SignalCgroup(mount, name, signals...) }
