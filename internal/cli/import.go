package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/importer"
	"github.com/agentd/agentd/policy"
)

func importCommand() *cobra.Command {
	return &cobra.Command{
		Use: "import FILE", Short: "Convert srt's or Claude Code's sandbox settings", Args: oneArgument,
		Long: "Print the policy for srt's settings file, or for the sandbox block and permissions of Claude Code's.\n" +
			"Every key that is not carried over and every rule that would widen is named, on stderr and in comments.\n" +
			"Run it in the project that the settings are for.",
		Example: "  agentctl import ~/.srt-settings.json >agent.yaml\n  agentctl import .claude/settings.json >agent.yaml",
		RunE: func(_ *cobra.Command, args []string) error {
			cwd, err := os.Getwd()
			if err != nil {
				return usagef("the current folder is gone (%v); change to another", err)
			}
			u := self()
			claudeDir, err := filepath.Abs(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), u.Home+"/.claude"))
			if err != nil {
				return err
			}
			yaml, remarks, err := importer.File(args[0], policy.Site{Workspace: cwd, Home: u.Home, AccountHome: u.Home, UID: u.UID}, claudeDir)
			if err != nil {
				return usagef("cannot import %s: %w", args[0], err)
			}
			for _, remark := range remarks {
				say("%s", remark)
			}
			_, err = fmt.Print(yaml)
			return err
		},
	}
}
