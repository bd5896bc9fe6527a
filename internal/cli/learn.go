package cli

import (
	"cmp"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/learn"
	"github.com/agentd/agentd/policy"
)

func learnCommand() *cobra.Command {
	return &cobra.Command{
		Use: "learn SANDBOX", Short: "Print a policy that allows what a sandbox did", Args: oneArgument, ValidArgsFunction: completeSandbox,
		Long: "Print a policy under which a recorded run has no denials. It extends the run's own policy, so save it\n" +
			"under another name. Credentials, and whatever else would undo the sandbox, stay commented out.",
		Example: "  agentctl run --audit-only --name trial -- make test\n  agentctl learn trial >learned.yaml",
		RunE: func(_ *cobra.Command, args []string) error {
			var record learn.Record
			client, err := readRun(args[0], &record.Run, record.Add)
			if err != nil {
				return err
			}
			u := self()
			if record.Sandbox.UID != u.UID {
				if u, err = client.User(strconv.FormatUint(uint64(record.Sandbox.UID), 10)); err != nil {
					return err
				}
			}
			var f policyFlags
			if err := f.load(u.Home); err != nil {
				return err
			}
			yaml, complete, err := record.Policy(policy.Site{
				Home: u.Home, AccountHome: cmp.Or(accountHome(u.UID), u.Home), UID: u.UID, Env: policy.SiteVariables(os.Environ()), Client: ownPath(),
			}, f.request.ProfileDirs)
			if err != nil {
				return err
			} else if !complete {
				say("this policy does not allow all that the run did; its comments say what and why")
			}
			_, err = fmt.Print(yaml)
			return err
		},
	}
}
