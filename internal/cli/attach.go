package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
)

func attachCommand() *cobra.Command {
	var f policyFlags
	var name string
	cmd := &cobra.Command{
		Use:   "attach PID [flags]",
		Short: "Confine a process that is already running",
		Long: "Confine a running process, its threads and all its descendants, present and future, and print the\n" +
			"sandbox's id. Either all are confined or none is changed. What they hold already, and cannot be\n" +
			"taken back, is listed on stderr.",
		Example: "  agentctl attach 4242 --allow-host api.example.com\n  agentctl attach $$ --profile review",
		Args:    oneArgument,
		RunE: func(_ *cobra.Command, args []string) error {
			pid, err := strconv.ParseInt(args[0], 10, 32)
			if err != nil || pid <= 0 {
				return usagef("%q is not a process id", args[0])
			}
			other, err := f.otherUser()
			if err != nil {
				return err
			}
			client, err := connect()
			if err != nil {
				return err
			}
			user := self()
			if other != "" {
				if user, err = client.User(other); err != nil {
					return err
				}
			}
			// A process keeps its user, so --user can only say who that must be.
			if status, _ := proc.ReadStatus(int(pid)); f.user != "" && len(status) > 0 && status.IDs("Uid")[0] != user.UID {
				return fmt.Errorf("process %d does not belong to %s, and attach cannot change its user", pid, f.user)
			}
			if err := f.load(user.Home); err != nil {
				return err
			}
			joined, err := client.Create(api.CreateRequest{
				JoinRequest: api.JoinRequest{PID: int(pid)}, Name: name, Policy: f.request, Workspace: f.workspace, Client: ownPath(),
			})
			if err != nil {
				return err
			}
			for _, warning := range joined.Warnings {
				say("%s", warning)
			}
			fmt.Println(joined.Sandbox.ID)
			return nil
		},
	}
	f.register(cmd, "the process's current folder")
	cmd.Flags().Var(nonEmpty{&name}, "name", "call the sandbox `NAME`")
	return cmd
}
