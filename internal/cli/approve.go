package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/saved"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/units"
	"github.com/agentd/agentd/policy"
)

// termFlag is --for. It refuses 0, which the API takes for no end.
type termFlag struct{ api.Term }

func (f *termFlag) String() string { return "" }
func (f *termFlag) Type() string   { return "duration" }

func (f *termFlag) Set(s string) error {
	d, ok := units.Duration(s)
	if !ok || d <= 0 || d > api.MaxTerm {
		return errors.New("write a time above zero and up to a year, such as 90s, 1h30m or 7d")
	}
	f.Seconds = d.Seconds()
	return nil
}

func (f *termFlag) register(cmd *cobra.Command) {
	cmd.Flags().Var(f, "for", "take it back after `DURATION` (default: when the sandbox ends)")
}

func pendingCommand() *cobra.Command {
	var asJSON, watch bool
	var term termFlag
	cmd := &cobra.Command{
		Use: "pending", Short: "List the requests that await your approval", Args: cobra.NoArgs,
		Long: `List what your sandboxes were refused and a person can approve. With --watch, wait for requests: in a
terminal each takes one key, and otherwise each is printed as it comes.`,
		Example: "  agentctl pending\n  agentctl pending --watch --for 10m",
		RunE: func(*cobra.Command, []string) error {
			prompting := watch && !asJSON && isInteractive()
			if term.Seconds != 0 && !prompting {
				return usagef("--for is for approvals at the prompt, which needs --watch and a terminal")
			}
			client, err := connect()
			switch {
			case err != nil:
				return err
			case prompting:
				return prompt(client, term.Term)
			case watch:
				return watchRequests(client, func(r api.Request) error {
					return printList([]api.Request{r}, asJSON, "", requestRow)
				})
			}
			list, err := client.Pending()
			if err != nil {
				return err
			}
			return printList(list, asJSON, "ID\tSANDBOX\tAGE\tAPPROVER\tASKS TO", requestRow)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, jsonUsage)
	cmd.Flags().BoolVar(&watch, "watch", false, "wait for requests, and ask about each")
	term.register(cmd)
	return cmd
}

func sandboxOf(r api.Request) string { return cmp.Or(r.Sandbox.Name, r.Sandbox.ID) }

func requestRow(r api.Request) string {
	approver := "owner"
	if r.NeedsRoot {
		approver = "root"
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s\t%s", r.ID, sandboxOf(r), age(r.Time), approver, text.Line(r.Covers()))
}

func approveCommand() *cobra.Command {
	var term termFlag
	var remember bool
	approve := func(c *api.Client, id string) (api.Request, error) {
		if remember {
			return approveAndSave(c, id)
		}
		return c.Approve(id, term.Term)
	}
	cmd := decisionCommand("approve", "Allow what a request asks for", "may now", approve)
	cmd.Example += " --for 10m\n" + cmd.Example + " --save"
	term.register(cmd)
	registerSave(cmd, &remember)
	return cmd
}

func rejectCommand() *cobra.Command {
	const short = "Keep a request refused, and from being raised again"
	return decisionCommand("reject", short, "may not", (*api.Client).Reject)
}

func decisionCommand(verb, short, result string, decide func(*api.Client, string) (api.Request, error)) *cobra.Command {
	return &cobra.Command{
		Use: verb + " ID", Short: short, Example: "  agentctl " + verb + " k3f7x2ab", Args: oneArgument,
		ValidArgsFunction: func(*cobra.Command, []string, string) (choices []string, _ cobra.ShellCompDirective) {
			list, _ := api.NewClient(api.Socket()).Pending()
			for _, r := range list {
				choices = append(choices, r.ID) // no description: shells evaluate some
			}
			return choices, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if args[0] == "" {
				return usagef("the request's id is empty; agentctl pending lists them")
			}
			client, err := connect()
			if err != nil {
				return err
			}
			r, err := decide(client, args[0])
			if err == nil {
				say("%s %s %s", sandboxOf(r), result, r.Covers())
			}
			return err
		},
	}
}

func grantCommand() *cobra.Command {
	var g policy.Grant
	var remember bool
	var term termFlag
	cmd := &cobra.Command{
		Use: "grant SANDBOX [flags]", Short: "Allow a running sandbox more",
		Long: `Allow a running sandbox more, as far as its policy's grants key and the baseline let you. A grant
lifts ask, and --allow-delete lifts no_delete; deny and protect stay.`,
		Example: `  agentctl grant build --allow-host api.example.com --for 10m
  agentctl grant build --allow-delete data/old`,
		Args: oneArgument, ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(g.Read)+len(g.Write)+len(g.Delete)+len(g.Host) == 0 {
				return usagef("say what to grant, with --allow-read, --allow-write, --allow-delete or --allow-host")
			}
			if err := toPatterns(g.Read, g.Write, g.Delete); err != nil {
				return err
			}
			client, sandbox, err := connectTo(args[0])
			if err != nil {
				return err
			}
			done, err := client.Grant(sandbox.ID, api.GrantMessage{Grant: g, Term: term.Term})
			sayEach(done.Warnings)
			if err != nil || !remember {
				return err
			}
			return saveAndSay(sandbox, saved.ForGrant(g))
		},
	}
	cmd.Flags().StringArrayVar(&g.Read, "allow-read", nil, "allow reading `PATH`; repeatable")
	cmd.Flags().StringArrayVar(&g.Write, "allow-write", nil, "allow changing `PATH`; repeatable")
	cmd.Flags().StringArrayVar(&g.Delete, "allow-delete", nil, "allow deleting `PATH` under no_delete; repeatable")
	cmd.Flags().StringArrayVar(&g.Host, "allow-host", nil, "allow connecting to `HOST`; repeatable")
	term.register(cmd)
	registerSave(cmd, &remember)
	return cmd
}
