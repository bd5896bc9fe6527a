package importer

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// reopens reports whether r is an allowance inside deny that the other tool lets win.
func (r pathRule) reopens(deny pathRule) bool {
	inside := glob.Within(r.folder, deny.folder) && (r.wild || r.folder != deny.folder)
	return r.reopening && !r.restricts() && deny.reopenable && !deny.wild && inside
}

// closesHome reports whether deny shuts the home folder so that parts of it can be reopened. A
// policy says that by allowing those parts; an exception would lift their protections too.
func (c *converter) closesHome(deny pathRule) bool {
	return deny.reopenable && glob.Within(c.site.Home, deny.folder) &&
		slices.ContainsFunc(c.paths, func(r pathRule) bool { return r.reopens(deny) })
}

// opensClosedHome reports whether r would allow what one of closers denies, which is no rule of the policy.
func (r pathRule) opensClosedHome(closers []pathRule) bool {
	return !r.restricts() && slices.ContainsFunc(closers, func(deny pathRule) bool {
		writesInside := r.list == policy.FilesWrite && !glob.Within(deny.folder, r.folder)
		return overlap(r.folder, deny.folder) && !r.reopens(deny) && !writesInside
	})
}

func (c *converter) addPaths() error {
	defaults, err := c.opened().Compile(policy.Spec{}, c.site)
	if err != nil {
		return err
	}
	closers := slices.DeleteFunc(slices.Clone(c.paths), func(r pathRule) bool { return !c.closesHome(r) })
	opensHome := func(r pathRule) bool { return r.opensClosedHome(closers) }
	for _, r := range c.paths {
		switch {
		case r.list == policy.FilesWrite && r.wild:
			c.offer(r.what, r.list, r.pattern, "on Linux a write pattern has had no effect, or none on new files")
		case opensHome(r):
			c.offer(r.what, r.list, r.pattern, "the settings close the home folder")
		case c.closesHome(r):
			c.closeHome(r.what, closers, defaults)
		default:
			c.addPath(r, defaults)
		}
	}
	c.paths = slices.DeleteFunc(c.paths, opensHome)
	if !c.writesWorkspace() {
		c.limitWorkspace()
	}
	atAnyDepth := func(r pathRule) bool { return r.restricts() && strings.Contains(r.pattern, "**") }
	if slices.ContainsFunc(c.paths, atAnyDepth) {
		c.remark(wider, "symlinks",
			"where a denial with ** matches a link below the top, the link's target is not denied")
	}
	return c.addNegations()
}

func (c *converter) addPath(r pathRule, defaults *policy.Policy) {
	comment := ""
	if r.anyCase && strings.Contains(r.pattern, "[") {
		comment = "Claude Code's rules hold in any letter case."
	}
	added := c.add(r.what, r.list, r.pattern, comment)
	switch {
	case !added:
	case r.list == policy.FilesProtect && r.wild && r.syntax == sandboxGlob:
		c.remark(narrower, r.what, "on Linux a write pattern has had no effect, and now holds")
	case r.list == policy.FilesRead && !defaults.File(policy.Read, r.folder).Allowed,
		r.list == policy.FilesWrite && !defaults.File(policy.Write, r.folder).Allowed:
		c.remark(narrower, r.what, "a default rule restricts it; files.except can lift that")
	case r.reopening:
		c.reopen(r, defaults)
	}
}

// opened returns a policy that allows all but what the result restricts by default.
func (c *converter) opened() *compose.Policy {
	p := compose.Opened(c.policy.Extends, policy.FilesWrite)
	for _, pattern := range c.protected {
		_ = p.Add(policy.FilesProtect, compose.Entry{Pattern: pattern}) // they are agentd's own
	}
	return p
}

// closeHome takes back what the base profile allows in the home folder, and the settings do not.
func (c *converter) closeHome(what string, closers []pathRule, defaults *policy.Policy) {
	opened := []string{c.site.Workspace}
	for _, r := range c.paths {
		if !r.restricts() && !glob.Within(c.site.Home, r.folder) && !r.opensClosedHome(closers) {
			opened = append(opened, r.folder)
		}
	}
	for _, rule := range defaults.List {
		name, _ := glob.Literal(rule.Pattern)
		readable := rule.Kind == policy.FilesRead || rule.Kind == policy.FilesSetting
		overlaps := func(folder string) bool { return overlap(folder, name) }
		if readable && glob.Within(name, c.site.Home) && !slices.ContainsFunc(opened, overlaps) {
			c.add(what, policy.FilesDeny, c.literal(name), "The settings close the home folder.")
		}
	}
	c.unlistedDenied = c.unlistedDenied || glob.Within(c.site.Workspace, c.site.Home)
	c.remark(wider, what, "the system, what is writable, and a toolchain that holds an allowed path "+
		"or comes onto the PATH later stay readable")
}

// overlap reports whether one folder holds the other, in any letter case.
func overlap(a, b string) bool {
	a, b = strings.ToLower(a), strings.ToLower(b)
	return glob.Within(a, b) || glob.Within(b, a)
}

// reopen gives an allowance its exception, unless that would lift more than the denial around it.
func (c *converter) reopen(r pathRule, defaults *policy.Policy) {
	if !slices.ContainsFunc(c.paths, func(deny pathRule) bool { return r.reopens(deny) && !c.closesHome(deny) }) {
		return
	}
	alsoLifted := func(other pathRule) bool {
		return other.restricts() && !r.reopens(other) && overlap(other.folder, r.folder)
	}
	// Where the workspace is not wholly writable, a restriction is still to come.
	limited := overlap(r.folder, c.site.Workspace) && !c.writesWorkspace()
	if r.wild || limited || !defaults.Throughout(policy.Write, r.folder) || slices.ContainsFunc(c.paths, alsoLifted) {
		c.offer(r.what, policy.FilesExcept, r.pattern,
			"an exception would lift the other restrictions there too, so the path stays denied")
		return
	}
	c.add(r.what, policy.FilesExcept, r.pattern, "Reopened inside a denial.")
	c.remark(wider, r.what, "if it is writable, its exception also lifts the protection of git's, editors' "+
		"and shells' settings in it")
}
