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

// withPrograms returns r with each tool's program found, and ~ spelt out.
func (r *Rules) withPrograms(site Site) (*Rules, error) {
	found := *r
	found.Tools = maps.Clone(r.Tools)
	for _, name := range slices.Sorted(maps.Keys(r.Tools)) {
		t := r.Tools[name]
		t.Command = slices.Clone(t.Command)
		for i, word := range t.Command {
			if strings.HasPrefix(word, "~/") {
				t.Command[i] = site.Home + word[1:]
			}
		}
		var err error
		if t.Command[0], err = findProgram(t.Command[0]); err != nil {
			return nil, &Error{File: t.File, Line: t.Line, Message: fmt.Sprintf("tools.%s: %v", name, err)}
		}
		found.Tools[name] = t
	}
	return &found, nil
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

// checkPrograms refuses a tool that the policy, as written, lets the sandbox change or replace. The
// rule that protects it besides is against later grants, and does not vouch for what is there now.
func (r *Rules) checkPrograms() error {
	if len(r.Tools) == 0 {
		return nil
	}
	changeable, err := r.changeable()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tools)) {
		if t := r.Tools[name]; changeable(t.Command[0]) {
			return &Error{File: t.File, Line: t.Line, Message: fmt.Sprintf("tools.%s: the sandbox could change %s, which would then run outside it; "+
				"move the program, or list it in files.protect", name, t.Command[0])}
		}
	}
	return nil
}

// toolWarnings names the files among the tools' fixed arguments that the sandbox can write. Such a file
// may be meant as input, so it is not refused.
func (r *Rules) toolWarnings() (warnings []string) {
	p := Policy{Rules: r}
	if len(r.Tools) == 0 || p.compilePaths() != nil { // Compile reports that
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tools)) {
		t := r.Tools[name]
		for _, word := range t.Command[1:] {
			if !path.IsAbs(word) {
				continue
			}
			if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() && p.File(Write, glob.Resolve(word)).Allowed {
				warnings = append(warnings, (&Error{File: t.File, Line: t.Line, Message: fmt.Sprintf("tools.%s: the sandbox can change %s; "+
					"if the tool runs it or takes settings from it, move it, or list it in files.protect", name, word)}).Error())
			}
		}
	}
	return warnings
}

// withCredentials returns r with the credentials' files and programs found, and the rules that keep them
// from the sandbox.
func (r *Rules) withCredentials(site Site) (_ *Rules, guards []Rule, err error) {
	home := func(s string) string {
		if strings.HasPrefix(s, "~/") {
			return site.Home + s[1:]
		}
		return s
	}
	found := *r
	found.Credentials = slices.Clone(r.Credentials)
	for i, c := range r.Credentials {
		if c.File = home(c.File); c.File != "" {
			guards = append(guards, r.guard(FilesDeny, c.File, credentialFileGuard))
		}
		c.Command = slices.Clone(c.Command)
		for i, word := range c.Command {
			c.Command[i] = home(word)
		}
		if c.Command != nil {
			if c.Command[0], err = findProgram(c.Command[0]); err != nil {
				return nil, nil, c.Errorf("%v", err)
			}
		}
		for _, file := range c.commandFiles() {
			guards = append(guards, r.guard(FilesProtect, file, credentialProgramGuard))
		}
		found.Credentials[i] = c
	}
	return &found, guards, nil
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

// checkCredentials refuses a command that the policy, as written, lets the sandbox change.
func (r *Rules) checkCredentials() error {
	if !slices.ContainsFunc(r.Credentials, func(c Credential) bool { return c.Command != nil }) {
		return nil
	}
	changeable, err := r.changeable()
	if err != nil {
		return err
	}
	for _, c := range r.Credentials {
		for _, file := range c.commandFiles() {
			if changeable(file) {
				return c.Errorf("the sandbox could change %s, which would then run outside it; move it, or list it in files.protect", file)
			}
		}
	}
	return nil
}

// changeable returns a test for the files that run outside: whether, but for their guards, the sandbox
// could write one under any of its spellings.
func (r *Rules) changeable() (func(file string) bool, error) {
	guards := func(rule Rule) bool {
		return rule.Guards == toolGuard || rule.Guards == credentialProgramGuard
	}
	written := Policy{Rules: r.filter(func(rule Rule) bool { return !guards(rule) }, true)}
	err := written.compilePaths()
	return func(file string) bool {
		return slices.ContainsFunc(r.List, func(guard Rule) bool {
			spelling, _ := glob.Literal(guard.Pattern)
			return guards(guard) && guard.Entry == file && written.File(Write, spelling).Allowed
		})
	}, err
}

// checkCredentialFiles refuses a file that nothing lets a sandbox read, since the proxy would send it to a
// host of the policy's choosing.
func (r *Rules) checkCredentialFiles() error {
	if !slices.ContainsFunc(r.Credentials, func(c Credential) bool { return c.File != "" }) {
		return nil
	}
	fixed, err := r.filter(func(rule Rule) bool { return rule.Guards != credentialFileGuard }, true).Fixed()
	if err != nil {
		return err
	}
	for _, c := range r.Credentials {
		if c.File == "" {
			continue
		} else if d := fixed.File(Read, glob.Resolve(c.File)); !d.Allowed {
			return c.Errorf("%s is refused by %s, which no policy lifts; keep the value in another file", c.File, d.Rule.Name)
		}
	}
	return nil
}
