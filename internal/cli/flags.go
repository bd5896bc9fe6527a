package cli

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// policyFlags choose a policy, and what it is relative to.
type policyFlags struct {
	request   policy.Request
	workspace string
	user      string
}

// nonEmpty is a flag that refuses an empty value. An unset shell variable must not quietly select
// the default policy.
type nonEmpty struct{ value *string }

func (f nonEmpty) String() string { return *f.value }
func (f nonEmpty) Type() string   { return "string" }

func (f nonEmpty) Set(s string) error {
	if s == "" {
		return usagef("it is empty")
	} else if *f.value != "" {
		return usagef("it was given already")
	}
	*f.value = s
	return nil
}

func (f *policyFlags) register(cmd *cobra.Command, workspaceDefault string) {
	flags := cmd.Flags()
	flags.Var(nonEmpty{&f.request.Policy}, "policy", "use the policy in `FILE`")
	flags.Var(nonEmpty{&f.request.Profile}, "profile", "start from the profile `NAME` (default: default)")
	flags.Var(nonEmpty{&f.workspace}, "workspace", "make `DIR` the workspace (default: "+workspaceDefault+")")
	flags.StringArrayVar(&f.request.AllowRead, "allow-read", nil, "also allow reading `PATH`; repeatable")
	flags.StringArrayVar(&f.request.AllowWrite, "allow-write", nil, "also allow changing `PATH`; repeatable")
	flags.StringArrayVar(&f.request.AllowHost, "allow-host", nil, "also allow connecting to `HOST`; repeatable")
	flags.BoolVar(&f.request.AuditOnly, "audit-only", false, "refuse only what the baseline does, and record what else would be refused")
	flags.Var(nonEmpty{&f.user}, "user", "as root, act for the user `NAME|UID` (default: whoever called sudo)")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagFilename("policy", "yaml", "yml", "json")
	_ = cmd.MarkFlagDirname("workspace")
	_ = cmd.RegisterFlagCompletionFunc("profile", cobra.FixedCompletions(policy.Profiles(), cobra.ShellCompDirectiveNoFileComp))
}

// load makes the flags' paths absolute, and reads the files that the policy needs.
func (f *policyFlags) load(home string) (err error) {
	r := &f.request
	for _, path := range []*string{&r.Policy, &f.workspace} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	cwd, err := os.Getwd()
	if err != nil {
		return usagef("the current folder is gone (%v); change to another", err)
	}
	for _, list := range [][]string{r.AllowRead, r.AllowWrite} {
		for i, path := range list {
			_, missing := os.Lstat(path)
			switch {
			case missing == nil: // the shell has expanded it already, so a [ or { is part of the name
				list[i] = glob.Escape(path)
			case path == "" || strings.ContainsAny(path[:1], "~$"):
				continue
			}
			if !filepath.IsAbs(path) {
				list[i] = glob.Escape(cwd) + "/" + list[i]
			}
		}
	}
	if r.ProfileDirs = []string{"/etc/agentd/profiles"}; home != "" {
		r.ProfileDirs = []string{filepath.Join(home, ".config/agentd/profiles"), r.ProfileDirs[0]}
	}
	if r.Policy == "" && r.Profile == "" {
		return nil
	}
	return r.ReadFiles()
}

func ownPath() string {
	path, _ := os.Executable() // without it, agentctl merely cannot be run inside
	return path
}
