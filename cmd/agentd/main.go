// Command agentd confines process trees in the kernel, and records what they are refused.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"
	"unsafe"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon"
	"github.com/agentd/agentd/internal/daemon/hosttool"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/enter/attach"
	"github.com/agentd/agentd/internal/version"
)

// The main thread stands for the process in /proc, so no other goroutine may borrow it and change
// its identity. A tracer must stay on one thread too.
func init() { runtime.LockOSThread() }

func main() {
	run := command().Execute
	switch os.Args[0] {
	case hosttool.Name:
		run = hosttool.Main
	case attach.Name:
		run = attach.Main
		name := append([]byte(os.Args[0]), 0)
		_ = unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0, 0, 0) // for top, which would show "exe"
		runtime.KeepAlive(name)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "agentd:", err)
		os.Exit(exitStatus(err))
	}
}

// The unit does not start the daemon again after the last two.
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

func command() *cobra.Command {
	var o daemon.Options
	var teardown, check bool
	cmd := &cobra.Command{
		Use:   "agentd",
		Short: "Confine process trees in the kernel",
		Long: "agentd confines process trees for agentctl, and records every decision in an audit log.\n" +
			"It runs as root. Its sandboxes stay confined when it stops, and the next agentd takes them over.",
		Example: "  agentd\n  agentd --socket /run/ci/agentd.sock --state-dir /var/lib/agentd-ci\n  agentd --teardown",
		Version: version.Version, SilenceUsage: true, SilenceErrors: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return daemon.UsageError(fmt.Sprintf("unexpected argument %q; see agentd --help", args[0]))
			}
			return nil
		},
		RunE: func(*cobra.Command, []string) error {
			if check {
				return daemon.Check(o.Config)
			}
			if os.Geteuid() != 0 {
				return errors.New("agentd must run as root; try sudo")
			}
			if teardown {
				return sandbox.Teardown(o.StateDir)
			}
			return daemon.Run(o)
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return daemon.UsageError(err.Error() + "; see agentd --help") })
	flags := cmd.Flags()
	flags.StringVar(&o.Config, "config", "", "read settings from `FILE` (default "+daemon.DefaultConfig+", if it exists)")
	flags.StringVar(&o.Socket, "socket", api.Socket(), "listen on `PATH`; also $"+api.SocketVariable)
	flags.StringVar(&o.StateDir, "state-dir", "/var/lib/agentd", "keep the log and the sandboxes' records in `DIR`")
	flags.StringVar(&o.Engine, "engine", "auto", "enforce file rules with `ENGINE`: auto, lsm or landlock")
	flags.DurationVar(&o.ExitWhenIdle, "exit-when-idle", time.Duration(0), "tear down and exit after `DURATION` with no sandbox and no client")
	flags.BoolVar(&check, "check", false, "look for mistakes in the config and the files that it names, and exit")
	flags.BoolVar(&teardown, "teardown", false, "kill the state folder's sandboxes, remove all that agentd put in the kernel, and exit")
	return cmd
}
