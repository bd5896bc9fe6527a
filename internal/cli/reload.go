package cli

import (
	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/glob"
)

func reloadCommand() *cobra.Command {
	var f policyFlags
	cmd := &cobra.Command{
		Use:   "reload SANDBOX [flags]",
		Short: "Change the rules of a running sandbox",
		Long: "Put a running sandbox under another policy, and cut the connections that it refuses. The flags give\n" +
			"the whole policy, as for run, and it may differ from the present one in files, sockets, commands and\n" +
			"network. Earlier grants and approvals end.",
		Example: "  agentctl reload build --policy agent.yaml\n  agentctl reload build --allow-host api.example.com",
		Args:    oneArgument, ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			if r := f.request; r.Policy == "" && r.Profile == "" && len(r.AllowHost)+len(r.AllowRead)+len(r.AllowWrite) == 0 {
				return usagef("name the new policy with --policy FILE, or go back to a profile with --profile NAME")
			}
			client, err := connect()
			if err != nil {
				return err
			}
			sandbox, err := client.Sandbox(args[0])
			if err != nil {
				return err
			}
			if err := f.load(sandbox.Home); err != nil {
				return err
			}
			if f.workspace != "" && glob.Resolve(f.workspace) != sandbox.Workspace {
				return usagef("the sandbox's workspace is %s, and cannot change; leave out --workspace", sandbox.Workspace)
			}
			if f.user != "" {
				if user, err := client.User(f.user); err != nil {
					return err
				} else if user.UID != sandbox.UID {
					return usagef("the sandbox's user is %s, and cannot change; leave out --user", sandbox.User.Name)
				}
			}
			done, err := client.Reload(sandbox.ID, api.ReloadRequest{Policy: f.request})
			for _, warning := range done.Warnings {
				say("%s", warning)
			}
			if done.Cut > 0 {
				say("connections cut: %d; see agentctl events --sandbox %s --denied", done.Cut, sandbox.ID)
			}
			return err
		},
	}
	f.register(cmd, "the sandbox's")
	return cmd
}
