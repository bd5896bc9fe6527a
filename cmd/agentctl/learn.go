package main

import (
	"cmp"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/learn"
	"github.com/agentd/agentd/policy"
)

func learnCommand() *cobra.Command {
	return &cobra.Command{
		Use: "learn SANDBOX", Short: "Print a policy that allows what a sandbox did", Args: oneArgument, ValidArgsFunction: completeSandbox,
		Long: "Print a policy under which a recorded run has no denials. It extends the run's own policy, so save it\n" +
			"under another name. Credentials, and whatever else would undo the sandbox, stay commented out.",
		Example: "  agentctl run --audit-only --name trial -- make test\n  agentctl learn trial >learned.yaml",
		RunE: func(_ *cobra.Command, args []string) error {
			if args[0] == "" {
				return usagef("the sandbox's name is empty; is a variable not set?")
			}
			client, err := connect()
			if err != nil {
				return err
			}
			record := learn.Record{Of: args[0]}
			if err := client.EachEvent(audit.Filter{Sandbox: args[0]}, record.Add); err != nil {
				return err
			} else if record.Began().IsZero() {
				return fmt.Errorf("the log holds no sandbox %q of yours; agentctl events --kind sandbox lists those it does", args[0])
			}
			if err := client.EachEvent(audit.Filter{Kind: audit.Daemon, Since: record.Began()}, record.AddLoss); err != nil {
				return err
			}
			u := self()
			if record.Owner() != u.UID {
				if u, err = client.User(strconv.FormatUint(uint64(record.Owner()), 10)); err != nil {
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
