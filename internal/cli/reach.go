package cli

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/reach"
	"github.com/agentd/agentd/internal/text"
)

const reachLimit = 3 * time.Second

func reachCommand() *cobra.Command {
	var f policyFlags
	var organisation organisationFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use: "reach [flags]", Short: "List what a policy leaves within reach on this host", Args: cobra.NoArgs,
		Long: `List the credentials, Unix sockets, secret variables and writable places that exist on this host, and
whether the policy leaves each within reach; and its tools and proxied credentials.
It goes by names, reads no secret and connects to nothing.

` + organisationHelp,
		Example: "  agentctl reach\n  agentctl reach --policy agent.yaml --json",
		RunE: func(*cobra.Command, []string) error {
			p, err := f.compile(&organisation)
			if err != nil {
				return err
			}
			u := p.user
			values, _ := f.input.CredentialValues(os.Getenv) // the survey reports what these warnings would
			found, gaps, err := reach.Survey(p.Policy, reach.Host{
				Workspace: f.workspace, Home: u.Home, UID: u.UID, Groups: accountGroups(u.UID), Environ: os.Environ(),
				Credentials: values, SocketTable: "/proc/net/unix", SocketDirs: []string{"/run", "/tmp"},
			}, reachLimit)
			if err != nil {
				return err
			}
			for _, gap := range gaps {
				say("the list may be incomplete: %s", gap)
			}
			for i, f := range found {
				found[i].Target, found[i].Note = text.UTF8(f.Target), text.UTF8(f.Note)
			}
			return printList(found, asJSON, "KIND\tREACHABLE\tTARGET\tRULE", reachRow)
		},
	}
	f.register(cmd, "the current folder")
	organisation.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, jsonUsage)
	return cmd
}

func reachRow(f reach.Finding) string {
	answer, why := "no", cmp.Or(f.Rule, "-")
	if f.Reachable {
		answer = "YES"
		if f.Note != "" {
			why += " " + f.Note
		}
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s", f.Kind, answer, text.Line(f.Target), text.Line(why))
}
