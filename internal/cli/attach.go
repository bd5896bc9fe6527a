package cli

import (
	"cmp"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
)

func attachCommand() *cobra.Command {
	var f policyFlags
	var name string
	var labelled labelFlags
	cmd := &cobra.Command{
		Use: "attach PID [flags]", Short: "Confine a process that is already running", Args: oneArgument,
		Long: `Confine a running process, its threads and all its descendants, present and future, and print the
sandbox's id. Either all are confined or none is changed. What they hold already, and cannot be
taken back, is listed on stderr.`,
		Example: "  agentctl attach 4242 --allow-host api.example.com\n  agentctl attach $$ --profile review",
		RunE: func(_ *cobra.Command, args []string) error {
			pid, err := strconv.ParseInt(args[0], 10, 32)
			if err != nil || pid <= 0 {
				return usagef("%q is not a process id", args[0])
			}
			labels, err := labelled.withVariable()
			if err != nil {
				return err
			}
			client, user, err := connectFor(&f)
			if err != nil {
				return err
			}
			// A process keeps its user, so --user can only say who that must be.
			status, _ := proc.ReadStatus(int(pid))
			if f.user != "" && len(status) > 0 && status.IDs("Uid")[0] != user.UID {
				return fmt.Errorf("process %d does not belong to %s, and attach cannot change its user", pid, f.user)
			}
			folder, _ := os.Readlink(proc.Path(int(pid), "cwd")) // the daemon says what is wrong with the process
			if err := f.load(user, cmp.Or(f.workspace, folder)); err != nil {
				return err
			}
			done := whileWaiting(starting)
			joined, err := client.Create(api.CreateMessage{
				JoinMessage: api.JoinMessage{PID: int(pid)},
				Name:        name, Policy: f.input, Workspace: f.workspace, Client: ownPath(), Labels: labels,
			})
			done()
			if err != nil {
				return err
			}
			sayEach(joined.Warnings)
			fmt.Println(joined.Sandbox.ID)
			return nil
		},
	}
	f.register(cmd, "the process's current folder")
	f.registerCheckpoint(cmd)
	cmd.Flags().Var(nonEmpty{&name}, "name", "call the sandbox `NAME`")
	labelled.register(cmd)
	return cmd
}
