// Command agentd confines process trees in the kernel, and records what they are refused.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/daemon"
	"github.com/agentd/agentd/internal/daemon/hostgit"
	"github.com/agentd/agentd/internal/daemon/hosttool"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/enter/attach"
	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/workspace/checkpoint"
)

// The main thread stands for the process in /proc, so no other goroutine may borrow it and change
// its identity. A tracer must stay on one thread too.
func init() { runtime.LockOSThread() }

func main() {
	if len(os.Args) == 2 && os.Args[0] == "/proc/self/exe" && os.Args[1] == hostgit.Argument {
		os.Exit(hostgit.Main())
	}
	run := daemon.Main
	switch os.Args[0] {
	case hosttool.Name:
		run = hosttool.Main
	case checkpoint.Name:
		run = takeCheckpoint
	case attach.Name:
		run = attach.Main
		_ = os.WriteFile("/proc/self/comm", []byte(attach.Name), 0) // for top, which would show "exe"
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "agentd:", err)
		os.Exit(exitStatus(err))
	}
}

func takeCheckpoint() error {
	helper.ShowName()
	syscall.CloseOnExec(sandbox.ExitsFD)
	exits, err := bpf.ExitsFrom(sandbox.ExitsFD)
	if err != nil {
		return err
	}
	return checkpoint.Main(exits.SandboxOf)
}

// The exit statuses. After statusUsage or statusUnfit, systemd does not start the daemon again.
const (
	statusFailed = 1
	statusUsage  = 2
	statusUnfit  = 3
)

func exitStatus(err error) int {
	if _, usage := errors.AsType[daemon.UsageError](err); usage {
		return statusUsage
	}
	if _, unfit := errors.AsType[sandbox.UnfitError](err); unfit {
		return statusUnfit
	}
	return statusFailed
}
