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
		Use: "import FILE", Short: "Convert the settings of Claude Code, srt, fence or Codex", Args: oneArgument,
		Long: `Print the policy for the settings of Claude Code, srt or fence, or for Codex's config.toml or
requirements.toml. A denial is kept, or else named as lost. That, every key that is not carried over and
every rule that would widen is said on stderr and in comments. Run it in the project that the settings are for.`,
		Example: `  agentctl import .claude/settings.json >agent.yaml
  agentctl import ~/.codex/config.toml >agent.yaml`,
		RunE: func(_ *cobra.Command, args []string) error { return runImport(args[0]) },
	}
}

func runImport(name string) error {
	cwd, err := currentFolder()
	if err != nil {
		return err
	}
	u := self()
	claudeDir, err := filepath.Abs(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), u.Home+"/.claude"))
	if err != nil {
		return err
	}
	fenceDir, err := filepath.Abs(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), u.Home+"/.config") + "/fence")
	if err != nil {
		return err
	}
	site := policy.Site{Workspace: cwd, Home: u.Home, AccountHome: u.Home, UID: u.UID}
	yaml, remarks, err := importer.File(name, site, importer.Dirs{Claude: claudeDir, Fence: fenceDir})
	if err != nil {
		return usagef("cannot import %s: %w", name, err)
	}
	sayEach(remarks)
	_, err = fmt.Print(yaml)
	return err
}
