package cli

import (
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/match/glob"
)

func execCommand() *cobra.Command {
	var failOnDenial bool
	cmd := &cobra.Command{
		Use:   "exec [flags] SANDBOX -- COMMAND [ARG...]",
		Short: "Run one more command in a sandbox",
		Long: "Run COMMAND in a running sandbox, as its user. It starts in the current folder if that lies in\n" +
			"the workspace, and otherwise in the workspace. What it leaves running stays. Exit statuses are run's.",
		Example:           "  agentctl exec build -- go test ./...",
		Args:              needsCommand(1),
		ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			client, err := connect()
			if err != nil {
				return err
			}
			sandbox, err := client.Sandbox(args[0])
			if err != nil {
				return err
			}
			before, err := client.Summary(sandbox.ID)
			if err != nil {
				return err
			}
			s, err := startLauncher(client, sandbox.User, os.Getuid() == 0 && (sandbox.UID != 0 || int(sandbox.GID) != os.Getgid()))
			if err != nil {
				return err
			}
			dir := sandbox.Workspace
			if cwd, _ := syscall.Getwd(); glob.Within(cwd, dir) {
				dir = ""
			} else {
				s.env = append(slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, "PWD=") }), "PWD="+dir)
			}
			values := map[string]string{}
			for _, name := range slices.Concat(sandbox.Credentials, sandbox.Withheld) {
				values[name] = os.Getenv(name)
			}
			if err := s.withhold(values, args[1:]); err != nil {
				s.Abandon()
				return err
			}
			s.leaveOut(sandbox.Withheld)
			joined, err := client.Join(sandbox.ID, s.request(args[1:]))
			status, err := s.finish(joined, err, args[1:], dir)
			if err != nil {
				return err
			}
			return await(sandbox.ID, client.Summary).since(before).conclude(status, failOnDenial)
		},
	}
	cmd.Flags().BoolVar(&failOnDenial, "fail-on-denial", false, failOnDenialUsage)
	return cmd
}
