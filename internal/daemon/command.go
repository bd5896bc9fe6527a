package daemon

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/daemon/cmdline"
	"github.com/agentd/agentd/internal/daemon/layers"
	"github.com/agentd/agentd/internal/daemon/state"
)

// Main does what agentd's command line asks for.
func Main() error {
	var f cmdline.Flags
	cmd := cmdline.Command(&f)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return UsageError(err.Error() + "; see agentd --help")
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return UsageError(fmt.Sprintf("unexpected argument %q; see agentd --help", args[0]))
		case f.Check:
			return check(f.Config)
		case os.Geteuid() != 0:
			return errors.New("agentd must run as root; try sudo")
		case f.Teardown:
			return teardown(f.StateDir)
		}
		return run(f.Options)
	}
	return cmd.Execute()
}

func teardown(stateDir string) error {
	folder, err := state.Open(stateDir)
	if err != nil {
		return err
	}
	defer folder.Lock.Close()
	if err := folder.Teardown(); err != nil {
		return err
	}
	return layers.RemoveAll(folder.Layers()) // no daemon will bound them any more
}
