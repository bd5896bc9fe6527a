package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/learn"
	"github.com/agentd/agentd/internal/advise/starter"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init [FILE]", Short: "Write a starter policy", Args: cobra.MaximumNArgs(1),
		Long: `Write a commented policy to FILE (default: agent.yaml; - for stdout), which must not exist. It allows the
package registries that your own Go, npm, pip and cargo settings name. Settings in the workspace do not count.`,
		Example: "  agentctl init\n  agentctl run --policy agent.yaml -- make",
		RunE: func(_ *cobra.Command, args []string) error {
			name := argumentOr(args, "agent.yaml")
			if name == "" {
				return usagef("the file's name is empty; is a variable not set?")
			}
			cwd, err := currentFolder()
			if err != nil {
				return err
			}
			yaml, err := starter.Policy(cwd, self().Home, os.Environ())
			if err != nil {
				return err
			}
			if name == "-" {
				_, err := fmt.Print(yaml)
				return err
			}
			f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and was left alone; name another file, or - for stdout", name)
			}
			if err != nil {
				return err
			}
			_, err = f.WriteString(yaml)
			if err := errors.Join(err, f.Close()); err != nil {
				return errors.Join(err, os.Remove(name))
			}
			say("wrote %s; read it, then give it to run with --policy", name)
			return nil
		},
	}
}

func learnCommand() *cobra.Command {
	return &cobra.Command{
		Use: "learn SANDBOX", Short: "Print a policy that allows what a sandbox did",
		Long: `Print a policy under which a recorded run has no denials. It extends the run's own policy, so save it
under another name. Credentials, and whatever else would undo the sandbox, stay commented out.`,
		Example: "  agentctl run --audit-only --name trial -- make test\n  agentctl learn trial >learned.yaml",
		Args:    oneArgument, ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			var record learn.Record
			client, err := readRun(args[0], &record.Run, record.Add)
			if err != nil {
				return err
			}
			u := self()
			if record.Sandbox.UID != u.UID {
				if u, err = client.User(fmt.Sprint(record.Sandbox.UID)); err != nil {
					return err
				}
			}
			yaml, complete, err := record.Policy(siteOf(u, ""), profileDirs(u.Home))
			if err != nil {
				return err
			}
			if !complete {
				say("this policy does not allow all that the run did; its comments say what and why")
			}
			_, err = fmt.Print(yaml)
			return err
		},
	}
}
