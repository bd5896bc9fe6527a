package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/units"
)

func cleanCommand() *cobra.Command {
	var f policyFlags
	var all, asJSON bool
	cmd := &cobra.Command{
		Use: "clean", Short: "Remove what sandboxes have written to their caches", Args: cobra.NoArgs,
		Long: `What a sandbox writes to a cache folder goes to a layer, which is kept for the next sandbox in that
workspace. Remove this workspace's layers. The real cache folders are not touched, and a layer that a
running sandbox uses is left.`,
		Example:           "  agentctl clean\n  agentctl clean --all\n  sudo agentctl clean --all --user ci",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			message, err := cleanMessage(f.workspace, all)
			if err != nil {
				return err
			}
			client, user, err := connectFor(&f)
			if err != nil {
				return err
			}
			message.UID = &user.UID
			done, err := client.Clean(message)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(done...)
			}
			printCleaned(message, done)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.Var(nonEmpty{&f.workspace}, "workspace", "clean the layers of `DIR` (default: the current folder)")
	flags.BoolVar(&all, "all", false, "clean the layers of all of the user's workspaces")
	flags.Var(nonEmpty{&f.user}, "user", "as root, act for the user `NAME|UID` (default: whoever called sudo)")
	flags.BoolVar(&asJSON, "json", false, jsonUsage)
	_ = cmd.MarkFlagDirname("workspace") // it fails only for a flag that does not exist
	return cmd
}

// cleanMessage takes a workspace that is gone too: its layers are not.
func cleanMessage(workspace string, all bool) (api.CleanMessage, error) {
	switch {
	case all && workspace != "":
		return api.CleanMessage{}, usagef("give either --all or --workspace")
	case all:
		return api.CleanMessage{All: true}, nil
	case !filepath.IsAbs(workspace):
		cwd, err := currentFolder()
		if err != nil {
			return api.CleanMessage{}, err
		}
		workspace = filepath.Join(cwd, workspace)
	}
	return api.CleanMessage{Workspace: glob.Resolve(workspace)}, nil
}

func printCleaned(asked api.CleanMessage, done []api.Cleaned) {
	switch {
	case len(done) > 0:
	case asked.All:
		say("no workspace has a layer of caches")
	default:
		say("%s has no layer of caches; --all cleans those of every workspace", asked.Workspace)
	}
	for _, d := range done {
		workspace := cmp.Or(d.Workspace, "a workspace whose name was lost")
		if d.Removed > 0 {
			fmt.Printf("freed %s of %s\n", units.FormatBytes(d.Freed), text.Line(workspace))
		}
		if d.InUse > 0 {
			say("left what is in use of %s; clean again once these sandboxes have ended: %s", workspace,
				cmp.Or(strings.Join(d.Sandboxes, ", "), "one that is starting or ending"))
		}
	}
}
