package policy

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// Tools and credentials are run or read outside the sandbox. Binding finds their files, and guards them.

// withOutsideFiles returns r with the programs and files of its tools and credentials found, and the rules that keep
// the sandbox from them.
func (r *Rules) withOutsideFiles(site Site) (_ *Rules, guards []Rule, err error) {
	found := *r
	found.Tools, found.Credentials = maps.Clone(r.Tools), slices.Clone(r.Credentials)
	var toolGuards []Rule
	for name, t := range r.sortedTools {
		if t.Command, err = site.findCommand(t.Command); err != nil {
			return nil, nil, t.errorf(name, "%v", err)
		}
		toolGuards = append(toolGuards, r.guard(FilesProtect, t.Command[0], toolGuard))
		found.Tools[name] = t
	}
	for i, c := range r.Credentials {
		c.File = site.expandHome(c.File)
		if c.File != "" {
			guards = append(guards, r.guard(FilesDeny, c.File, credentialFileGuard))
		}
		if c.Command, err = site.findCommand(c.Command); err != nil {
			return nil, nil, c.Errorf("%v", err)
		}
		for _, file := range c.commandFiles() {
			guards = append(guards, r.guard(FilesProtect, file, credentialProgramGuard))
		}
		found.Credentials[i] = c
	}
	return &found, append(guards, toolGuards...), nil
}

// findCommand returns a command, if there is one, with ~ expanded and its program found.
func (s Site) findCommand(command []string) (found []string, err error) {
	for _, word := range command {
		found = append(found, s.expandHome(word))
	}
	if found != nil {
		found[0], err = findProgram(found[0])
	}
	return found, err
}

// findProgram returns the path of a program that is to run outside the sandbox.
func findProgram(program string) (string, error) {
	candidates, where := []string{program}, ""
	if !path.IsAbs(program) {
		candidates, where = nil, " in "+ToolPath
		for dir := range strings.SplitSeq(ToolPath, ":") {
			candidates = append(candidates, dir+"/"+program)
		}
	}
	for _, file := range candidates {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path.Clean(file), nil
		}
	}
	return "", fmt.Errorf("there is no program %s%s; install it, or give its full path", program, where)
}

// checkPrograms refuses a tool or a credential's command that the policy, as written, lets the sandbox change or
// replace. The guard that protects it besides is against later grants, and does not vouch for what is there now.
func (r *Rules) checkPrograms() error {
	guardsProgram := func(rule Rule) bool { return rule.Guards == toolGuard || rule.Guards == credentialProgramGuard }
	if !slices.ContainsFunc(r.List, guardsProgram) {
		return nil
	}
	unguarded := Policy{Rules: r.where(func(rule Rule) bool { return !guardsProgram(rule) })}
	if err := unguarded.compilePaths(); err != nil {
		return err
	}
	changeable := map[string]bool{} // a file has a guard for each name that its symlinks lead to
	for _, guard := range r.where(guardsProgram).List {
		name, _ := glob.Literal(guard.Pattern)
		changeable[guard.Entry] = changeable[guard.Entry] || unguarded.File(Write, name).Allowed
	}
	const danger = "the sandbox could change %s, which would then run outside it; move %s, or list it in files.protect"
	for name, t := range r.sortedTools {
		if changeable[t.Command[0]] {
			return t.errorf(name, danger, t.Command[0], "the program")
		}
	}
	for _, c := range r.Credentials {
		for _, file := range c.commandFiles() {
			if changeable[file] {
				return c.Errorf(danger, file, "it")
			}
		}
	}
	return nil
}

// toolWarnings names the files among the tools' fixed arguments that the sandbox can write. Such a file
// may be meant as input, so it is not refused.
func (r *Rules) toolWarnings() (warnings []*Error) {
	p := Policy{Rules: r}
	if len(r.Tools) == 0 || p.compilePaths() != nil { // Compile reports that
		return nil
	}
	for name, t := range r.sortedTools {
		for _, word := range t.Command[1:] {
			if !path.IsAbs(word) {
				continue
			}
			info, err := os.Stat(word)
			if err == nil && info.Mode().IsRegular() && p.File(Write, glob.Resolve(word)).Allowed {
				warnings = append(warnings, t.errorf(name, "the sandbox can change %s; "+
					"if the tool runs it or takes settings from it, move it, or list it in files.protect", word))
			}
		}
	}
	return warnings
}

// commandFiles returns the program, and those of its arguments that name a file, as a script's would.
// One that is absent counts, since it could be there when the command is run again.
func (c Credential) commandFiles() []string {
	return slices.DeleteFunc(slices.Clone(c.Command), func(word string) bool {
		if !path.IsAbs(word) {
			return true
		}
		info, err := os.Stat(word)
		return !errors.Is(err, os.ErrNotExist) && (err != nil || !info.Mode().IsRegular())
	})
}

// checkCredentialFiles refuses a file that nothing lets a sandbox read, since the proxy would send it to a
// host of the policy's choosing.
func (r *Rules) checkCredentialFiles() error {
	if !slices.ContainsFunc(r.Credentials, func(c Credential) bool { return c.File != "" }) {
		return nil
	}
	fixed, err := r.where(func(rule Rule) bool { return rule.Guards != credentialFileGuard }).Fixed()
	if err != nil {
		return err
	}
	for _, c := range r.Credentials {
		if c.File == "" {
			continue
		}
		if d := fixed.File(Read, glob.Resolve(c.File)); !d.Allowed {
			return c.Errorf("%s is refused by %s, which no policy lifts; keep the value in another file",
				c.File, d.Rule.Name)
		}
	}
	return nil
}
