package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/sysnames"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

var checkOps = []string{"read", "write", "delete", "exec", "connect", "syscall"}

func checkCommand() *cobra.Command {
	var f policyFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check [flags] [OP TARGET]",
		Short: "Validate a policy, or ask it about one operation",
		Long: "Validate a policy. With OP, one of " + strings.Join(checkOps, ", ") + ", print its\n" +
			"verdict and the rule, and exit 0 if it is allowed and 1 if not, or only after an approval.\n" +
			"A bad policy exits 2. It needs no daemon, and so does not see the daemon's baseline.",
		Example: "  agentctl check --policy agent.yaml\n  agentctl check write .git/hooks/pre-commit\n" +
			"  agentctl check --allow-host '*.example.com' connect api.example.com:443\n  agentctl check connect /run/docker.sock",
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return checkOps, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveDefault
		},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 && (len(args) != 2 || !slices.Contains(checkOps, args[0]) || args[1] == "") {
				return fmt.Errorf("give an operation (%s) and its target, or neither; a policy file goes after --policy", strings.Join(checkOps, ", "))
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := compile(&f)
			if err != nil {
				return err
			} else if len(args) == 0 {
				say("the policy is valid")
				return nil
			}
			target, d, err := judge(p, args[0], args[1])
			if err != nil {
				return usageError{err}
			}
			facts := audit.Decided("", args[0], target, d)
			if facts.Verdict == audit.Deny && d.Rule.Kind.Asks() {
				facts.Verdict = "ask"
			}
			return printVerdict(facts, asJSON)
		},
	}
	f.register(cmd, "the current folder")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the verdict as a JSON object")
	return cmd
}

func compile(f *policyFlags) (*policy.Policy, error) {
	u, err := offlineUser(f)
	if err != nil {
		return nil, err
	}
	f.workspace = cmp.Or(f.workspace, ".")
	if err := f.load(u.Home); err != nil {
		return nil, err
	}
	if info, err := os.Stat(f.workspace); err != nil || !info.IsDir() {
		return nil, usagef("the workspace %s is not a folder; check --workspace", f.workspace)
	}
	rules, err := policy.Parse(&f.request, nil)
	if err != nil {
		return nil, err
	}
	rules, warnings, err := rules.Bind(policy.Site{
		Workspace: f.workspace, Home: u.Home, AccountHome: cmp.Or(accountHome(u.UID), u.Home), UID: u.UID,
		Env: policy.SiteVariables(os.Environ()), Client: ownPath(),
	})
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		say("%s", warning)
	}
	return policy.Compile(rules)
}

// judge resolves the target as the operation would.
func judge(p *policy.Policy, op, target string) (string, policy.Decision, error) {
	isPath := strings.HasPrefix(target, "/") || strings.HasPrefix(target, ".")
	switch {
	case op == "syscall" && !sysnames.Known(target):
		return "", policy.Decision{}, fmt.Errorf("there is no system call %q", target)
	case op == "syscall" && sysnames.Absent(target) && p.Syscall(target).Allowed:
		return target, policy.Guard("syscalls.deny["+target+"]", "It fails with ENOSYS in every sandbox, and programs fall back to an older call."), nil
	case op == "syscall":
		return target, p.Syscall(target), nil
	case op == "connect" && strings.HasPrefix(target, "@"):
		return target, p.AbstractSocket(target), nil
	case op == "connect" && !isPath:
		d, err := p.Target(target)
		return target, d, err
	case op == "exec" && !strings.Contains(target, "/"):
		found, err := exec.LookPath(target)
		if found == "" {
			return "", policy.Decision{}, fmt.Errorf("%w; give its path", err)
		}
		target = found
	}
	if !filepath.IsAbs(target) { // not filepath.Abs, which would take ".." back over a symlink
		cwd, err := os.Getwd()
		if err != nil {
			return "", policy.Decision{}, err
		}
		target = cwd + "/" + target
	}
	if dir, name := filepath.Split(strings.TrimRight(target, "/")); op == "delete" { // a symlink itself is what goes
		target = filepath.Join(glob.Resolve(dir+"/"), name)
		if info, err := os.Lstat(target); err == nil {
			return target, p.Remove(target, info.Mode().Type()), nil
		}
	} else {
		target = glob.Resolve(target)
	}
	return target, p.File(policy.Op(op), target), nil
}

func printVerdict(f audit.Facts, asJSON bool) error {
	if asJSON {
		err := printJSON(struct {
			Verdict audit.Verdict `json:"verdict"`
			Op      string        `json:"op"`
			Target  string        `json:"target"`
			Rule    string        `json:"rule"`
			Reason  string        `json:"reason,omitempty"`
		}{f.Verdict, f.Op, text.UTF8(f.Target), f.Rule, f.Reason})
		if err != nil {
			return err
		}
	} else {
		fmt.Println(text.Line(strings.TrimSpace(fmt.Sprintf("%s %s %s [%s] %s", f.Verdict, f.Op, f.Target, f.Rule, f.Reason))))
	}
	if f.Verdict == audit.Deny || f.Verdict == "ask" {
		return exitStatus(1)
	}
	return nil
}
