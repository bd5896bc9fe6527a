package daemon

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/version"
)

// Command returns agentd's command line.
func Command() *cobra.Command {
	var o Options
	var teardown, check bool
	cmd := &cobra.Command{
		Use:   "agentd",
		Short: "Confine process trees in the kernel",
		Long: `agentd confines process trees for agentctl, and records every decision in an audit log.
It runs as root. Its sandboxes stay confined when it stops, and the next agentd takes them over.`,
		Example: `  agentd
  agentd --socket /run/ci/agentd.sock --state-dir /var/lib/agentd-ci
  agentd --teardown`,
		Version: version.Version, SilenceUsage: true, SilenceErrors: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return UsageError(fmt.Sprintf("unexpected argument %q; see agentd --help", args[0]))
			}
			return nil
		},
		RunE: func(*cobra.Command, []string) error {
			switch {
			case check:
				return Check(o.Config)
			case os.Geteuid() != 0:
				return errors.New("agentd must run as root; try sudo")
			case teardown:
				return sandbox.Teardown(o.StateDir)
			}
			return Run(o)
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return UsageError(err.Error() + "; see agentd --help")
	})
	flags := cmd.Flags()
	flags.StringVar(&o.Config, "config", "", "read settings from `FILE` (default "+DefaultConfig+", if it exists)")
	flags.StringVar(&o.Socket, "socket", api.Socket(), "listen on `PATH`; also $"+api.SocketVariable)
	flags.StringVar(&o.StateDir, "state-dir", "/var/lib/agentd", "keep the log and the sandboxes' records in `DIR`")
	flags.StringVar(&o.Engine, "engine", "auto", "enforce file rules with `ENGINE`: auto, lsm or landlock")
	flags.DurationVar(&o.ExitWhenIdle, "exit-when-idle", 0,
		"tear down and exit after `DURATION` with no sandbox and no client")
	flags.BoolVar(&check, "check", false, "look for mistakes in the config and the files that it names, and exit")
	flags.BoolVar(&teardown, "teardown", false,
		"kill the state folder's sandboxes, remove all that agentd put in the kernel, and exit")
	return cmd
}
