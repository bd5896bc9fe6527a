package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/starter"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init [FILE]", Short: "Write a starter policy", Args: cobra.MaximumNArgs(1),
		Long: "Write a commented policy to FILE (default: agent.yaml; - for stdout), which must not exist. It allows the\n" +
			"package registries that your own Go, npm, pip and cargo settings name. Settings in the workspace do not count.",
		Example: "  agentctl init\n  agentctl run --policy agent.yaml -- make",
		RunE: func(_ *cobra.Command, args []string) error {
			name := append(args, "agent.yaml")[0]
			if name == "" {
				return usagef("the file's name is empty; is a variable not set?")
			}
			cwd, err := os.Getwd()
			if err != nil {
				return usagef("the current folder is gone (%v); change to another", err)
			}
			yaml, err := starter.Policy(cwd, self().Home, os.Environ())
			if err != nil {
				return err
			} else if name == "-" {
				_, err := fmt.Print(yaml)
				return err
			}
			f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and was left alone; name another file, or - for stdout", name)
			} else if err != nil {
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
