package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/saved"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// policyFlags choose a policy, and what it is relative to.
type policyFlags struct {
	input           policy.Spec
	workspace, user string
}

// nonEmptyList is a flag that can be repeated, and refuses an empty value.
type nonEmptyList struct{ values *[]string }

func (f nonEmptyList) String() string { return strings.Join(*f.values, ",") }
func (f nonEmptyList) Type() string   { return "string" }

func (f nonEmptyList) Set(s string) error {
	if s == "" {
		return errors.New("it is empty")
	}
	*f.values = append(*f.values, s)
	return nil
}

// nonEmpty is a flag that refuses an empty value, and a second one. An unset shell variable must not quietly select
// the default policy.
type nonEmpty struct{ value *string }

func (f nonEmpty) String() string { return *f.value }
func (f nonEmpty) Type() string   { return "string" }

func (f nonEmpty) Set(s string) error {
	switch {
	case s == "":
		return errors.New("it is empty")
	case *f.value != "":
		return errors.New("it was given already")
	}
	*f.value = s
	return nil
}

func (f *policyFlags) register(cmd *cobra.Command, workspaceDefault string) {
	flags := cmd.Flags()
	flags.Var(nonEmpty{&f.input.Policy}, "policy", "use the policy in `FILE`")
	flags.Var(nonEmptyList{&f.input.Profiles}, "profile",
		"start from the profile `NAME`, or add that preset (default: default); repeatable")
	flags.Var(nonEmpty{&f.workspace}, "workspace", "make `DIR` the workspace (default: "+workspaceDefault+")")
	flags.StringArrayVar(&f.input.AllowRead, "allow-read", nil, "also allow reading `PATH`; repeatable")
	flags.StringArrayVar(&f.input.AllowWrite, "allow-write", nil, "also allow changing `PATH`; repeatable")
	flags.StringArrayVar(&f.input.AllowHost, "allow-host", nil, "also allow connecting to `HOST`; repeatable")
	flags.StringArrayVar(&f.input.AllowGit, "allow-git", nil,
		"let git do `ACTION` with your keys, which stay outside: fetch, push or sign; repeatable")
	flags.StringArrayVar(&f.input.AllowEnv, "allow-env", nil, "let the variable `NAME` in, secret or not; repeatable")
	flags.StringArrayVar(&f.input.AllowSocket, "allow-socket", nil,
		"also allow connecting to the Unix socket `PATH`, or '$VARIABLE'; repeatable")
	flags.BoolVar(&f.input.AuditOnly, "audit-only", false,
		"refuse only what the baseline does, and record what else would be refused")
	flags.Var(nonEmpty{&f.user}, "user", "as root, act for the user `NAME|UID` (default: whoever called sudo)")
	_ = cmd.MarkFlagFilename("policy", "yaml", "yml", "json") // these fail only for a flag that does not exist
	_ = cmd.MarkFlagDirname("workspace")
	completeFlag(cmd, "profile", policy.Profiles()...)
	completeFlag(cmd, "allow-git", policy.GitUses...)
}

// registerCheckpoint is for the commands that start a sandbox. Without the flag, the policy decides.
func (f *policyFlags) registerCheckpoint(cmd *cobra.Command) {
	const usage = "keep what agentctl undo needs; the agents' profiles do, unless you give --checkpoint=false"
	cmd.Flags().BoolFunc("checkpoint", usage, func(value string) error {
		wanted, err := strconv.ParseBool(value)
		f.input.Checkpoint = &wanted
		return err
	})
}

func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// load makes the flags' paths absolute, and reads all that the policy needs. The workspace is the sandbox's, whether or
// not a flag has named it.
func (f *policyFlags) load(u api.User, workspace string) (err error) {
	for _, path := range []*string{&f.input.Policy, &f.workspace, &workspace} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	if err := toPatterns(f.input.AllowRead, f.input.AllowWrite); err != nil {
		return err
	}
	if err := checkVariables(f.input.AllowEnv); err != nil {
		return err
	}
	if err := f.loadSockets(); err != nil {
		return err
	}
	f.input.ProfileDirs = profileDirs(u.Home)
	if file := saved.File(u.Home, workspace); f.isCaller(u) && saved.HasRules(file) {
		say("with the rules that you saved for this workspace, in %s", file)
		f.input.Additions = append(f.input.Additions, file)
	}
	if !f.input.NeedsReading() {
		return nil
	}
	f.input.Locate = locator{callerOf(u, workspace), agentUser(u, workspace), actorFor(u)}.locate
	return f.input.ReadFiles()
}

func profileDirs(home string) []string {
	if home == "" {
		return []string{"/etc/agentd/profiles"}
	}
	return []string{filepath.Join(home, ".config/agentd/profiles"), "/etc/agentd/profiles"}
}

// isCaller reports whether a user is the one who typed the command. Another's saved rules must not widen root's policy.
func (f *policyFlags) isCaller(u api.User) bool {
	bySudo := os.Getuid() == 0 && f.user == "" && os.Getenv("SUDO_UID") == fmt.Sprint(u.UID)
	return u.Home != "" && (int(u.UID) == os.Getuid() || bySudo)
}

var variablePattern = text.LazyRegexp(`^[\w.*?!\[\]-]+$`)

// checkVariables does not repeat a bad entry, which may be NAME=SECRET.
func checkVariables(names []string) error {
	if slices.ContainsFunc(names, func(name string) bool { return !variablePattern().MatchString(name) }) {
		return usagef("--allow-env takes one variable's name, without a value; export each, and repeat the flag")
	}
	return nil
}

// loadSockets rewrites the entries of --allow-socket as patterns.
func (f *policyFlags) loadSockets() error {
	const sshAgent = "SSH_AUTH_SOCK"
	for i, socket := range f.input.AllowSocket {
		if socket != "" && socket == os.Getenv(sshAgent) { // the shell has expanded it, and ssh needs the variable too
			f.input.AllowSocket[i] = "$" + sshAgent
			continue
		}
		f.input.AllowSocket[i] = strings.TrimPrefix(socket, "unix://")
		if !strings.HasPrefix(socket, "@") {
			if err := toPatterns(f.input.AllowSocket[i : i+1]); err != nil {
				return err
			}
		}
		warnOfSockets(socket, f.input.AllowSocket[i])
	}
	return nil
}

// toPatterns rewrites paths from the command line, in place, as patterns that do not depend on the current folder.
func toPatterns(lists ...[]string) error {
	cwd, err := currentFolder()
	if err != nil {
		return err
	}
	for _, list := range lists {
		for i, path := range list {
			if _, err := os.Lstat(path); err == nil {
				list[i] = glob.Escape(path) // the shell has expanded it already, so a [ or { is part of the name
			} else if path == "" || path[0] == '~' || path[0] == '$' {
				continue
			}
			if !filepath.IsAbs(path) {
				list[i] = glob.Escape(cwd) + "/" + list[i]
			}
		}
	}
	return nil
}

func currentFolder() (string, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return "", usagef("the current folder is gone (%v); change to another", err)
	}
	return cwd, nil
}

func ownPath() string {
	path, _ := os.Executable() // without it, agentctl merely cannot be run inside
	return path
}
