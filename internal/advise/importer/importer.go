// Package importer turns the settings of Claude Code, srt (sandbox-runtime), fence and Codex into a
// policy. Where the two cannot mean the same, it denies more, or says what is lost.
package importer

import (
	"fmt"
	"path/filepath"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/policy"
)

// Dirs are the absolute folders in which the other tools keep a user's own settings.
type Dirs struct{ Claude, Fence string }

type converter struct {
	site    policy.Site
	dirs    Dirs
	tool    tool
	policy  compose.Policy
	remarks map[difference][]string
	said    map[string]bool
	objects []*object
	// err is the first fault of the settings. Reading goes on past it, and its result is thrown away.
	err error

	// start is the pattern of the folder at which relative paths start.
	start string
	// source is the pattern of the settings' own folder, if a relative path may also be meant from there.
	source    string
	paths     []pathRule
	negations []negation
	// protected has the patterns that the other tool protects unasked.
	protected []string
	// unlistedDenied says that the other tool lets nothing be read but the system and what is listed.
	unlistedDenied bool

	allowedHosts []hostRule
	// withheldHosts are restricted in a way that an allowance of a policy would beat.
	withheldHosts []hostRule
}

// File converts a settings file. It returns a policy that loads, and the remarks that the policy's
// comments repeat.
func File(name string, site policy.Site, dirs Dirs) (yaml string, remarks []string, err error) {
	name, err = filepath.Abs(name)
	if err != nil {
		return "", nil, err
	}
	c := &converter{site: site, dirs: dirs, start: ".", remarks: map[difference][]string{}, said: map[string]bool{}}
	root, err := c.load(name, "")
	if err != nil {
		return "", nil, err
	}
	c.tool, err = identify(name, root)
	if err != nil {
		return "", nil, err
	}
	c.defaults()
	switch c.tool {
	case claudeCode:
		c.claude(name, root)
	case srt:
		c.srt(name, root)
	case fence:
		c.fence(name, root)
	case codex:
		c.codex(name, root)
	}
	if c.err != nil {
		return "", nil, c.err
	}
	if err := c.addPaths(); err != nil {
		return "", nil, err
	}
	c.addHosts()
	c.nameLeftovers()
	return c.finish()
}

// fail notes a fault of the settings.
func (c *converter) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// defaults adds what every policy needs, and names what agentd does otherwise than all of the tools.
func (c *converter) defaults() {
	c.policy.Extends = []string{"base"}
	c.policy.SetEnv = map[string]string{"TMPDIR": "$PRIVATE"}
	for _, pattern := range []string{"$PRIVATE", "/dev/shm/{sem.,psm_}*"} {
		c.add("the defaults", policy.FilesWrite, pattern, "Temporary files and semaphores.")
	}
	c.remark(wider, "servers", "programs on this host can connect to one inside")
	c.remark(wider, "temporary files", "a folder of the sandbox's own is always writable")
	c.remark(wider, "git", "from a subfolder or a worktree, the repository is readable, and its git folder as "+
		"writable as the workspace")
	c.remark(narrower, "reads",
		"only the system, toolchains and the workspace are readable, not all that is not denied; add to files.read")
	c.remark(narrower, "the environment", "secrets are dropped from it; add to env.keep")
}

// protectUnasked adds what the other tool protects without a setting.
func (c *converter) protectUnasked(patterns ...string) {
	c.protected = append(c.protected, patterns...)
	for _, pattern := range patterns {
		c.add("the defaults", policy.FilesProtect, pattern, "Protected there by default.")
	}
}

// finish puts the remarks at the top of the policy, and checks that it loads.
func (c *converter) finish() (yaml string, remarks []string, err error) {
	c.policy.Note("Converted from the settings of %s. Read it before you use it.", c.tool)
	for _, kind := range []difference{wider, leftOut, dropped, narrower} {
		if len(c.remarks[kind]) > 0 {
			c.policy.Note("")
			c.policy.Note("%s:", kind)
		}
		for _, remark := range c.remarks[kind] {
			c.policy.Note("  * %s", remark)
			remarks = append(remarks, string(kind)+": "+remark)
		}
	}
	if _, err := c.policy.Compile(policy.Spec{}, c.site); err != nil {
		return "", nil, fmt.Errorf("the policy for it would not load: %w", err)
	}
	return c.policy.String(), remarks, nil
}

// literal returns the pattern for an absolute folder, to which components can be added.
func (c *converter) literal(folder string) string {
	if folder == "/" {
		return ""
	}
	return compose.Paths{Home: c.site.Home}.Literal(folder)
}
