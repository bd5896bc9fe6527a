package importer

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// maxSpellings is how many patterns one path of the settings may need.
const maxSpellings = 64

// pathRule is a path of the settings.
type pathRule struct {
	what    string
	list    policy.Kind
	syntax  syntax
	pattern string
	// folder is the absolute path that the pattern names before its first wildcard.
	folder string
	wild   bool
	// reopenable says that a narrower allowRead beats it.
	reopenable bool
	// negatable says that a negation beats it, if that has a later position among the denied rules.
	negatable bool
	position  int
}

func (r pathRule) restricts() bool {
	return r.list == policy.FilesDeny || r.list == policy.FilesProtect
}

func (c *converter) filesystem(o *object) {
	paths := func(key string, list policy.Kind) {
		for _, name := range o.list(key) {
			c.path(pathRule{what: item(o, key, name), list: list, reopenable: list == policy.FilesDeny}, c.start, name)
		}
	}
	paths("allowRead", policy.FilesRead)
	paths("allowWrite", policy.FilesWrite)
	paths("denyWrite", policy.FilesProtect)
	paths("denyRead", policy.FilesDeny)
}

// path notes a path of the settings. If it is relative, it begins at start.
func (c *converter) path(r pathRule, start, name string) {
	if strings.TrimSpace(name) == "" {
		c.remark(dropped, r.what, "it is empty")
		return
	}
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case first == "" || first == "~":
		start = first
	case strings.IndexAny(first, "~$%") == 0:
		c.remark(dropped, r.what,
			"its start is not expanded, and stays the name of a folder; write ~/ or an absolute path")
		fallthrough
	default:
		rest = name
	}
	for _, spelled := range c.spell(r, start, rest) {
		c.paths = append(c.paths, spelled)
		// A pattern with ** does not cover what a link leads to, as the other tools' denials do.
		if below, ok := strings.CutPrefix(spelled.pattern, "./**/"); ok && r.restricts() {
			spelled.pattern = "./" + below
			c.paths = append(c.paths, spelled)
		}
	}
}

// spell returns r once for each pattern that it takes to write the path name beneath start.
func (c *converter) spell(r pathRule, start, name string) []pathRule {
	if len(name) > unix.PathMax {
		c.err = fmt.Errorf("%s is longer than a path can be; correct it", text.Clip(r.what, 200))
		return []pathRule{r}
	}
	parts := slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
	for len(parts) > 0 && parts[len(parts)-1] == "**" {
		parts = parts[:len(parts)-1]
	}
	r.pattern = start
	r.folder, _ = glob.Literal(start + "/")
	if below, ok := strings.CutPrefix(r.folder, "~"); ok {
		r.folder = c.site.Home + below
	} else if start == "." {
		r.folder = c.site.Workspace
	}
	rules := []pathRule{r}
	for _, part := range parts {
		var longer []pathRule
		for _, component := range r.syntax.spell(part, r.restricts()) {
			for _, rule := range rules {
				longer = append(longer, rule.child(component))
			}
		}
		if len(longer) > maxSpellings {
			c.err = fmt.Errorf("%s has too many wildcards to be converted; make it simpler", r.what)
			return rules
		}
		rules = longer
	}
	for i, rule := range rules {
		if rule.pattern == "" || strings.TrimSpace(rule.pattern) != rule.pattern {
			rules[i].pattern += "/"
		}
		rules[i].folder = path.Clean(rule.folder)
	}
	return rules
}

// child returns r with one more component.
func (r pathRule) child(component string) pathRule {
	name, literal := glob.Literal(component)
	r.pattern += "/" + component
	r.wild = r.wild || !literal
	if !r.wild {
		r.folder = path.Join(r.folder, name)
	}
	return r
}

// reopens reports whether r is a narrower allowRead inside deny, which the other tools let win.
func (r pathRule) reopens(deny pathRule) bool {
	inside := glob.Within(r.folder, deny.folder) && (r.wild || r.folder != deny.folder)
	return r.list == policy.FilesRead && deny.reopenable && !deny.wild && inside
}

// closesHome reports whether deny shuts the home folder so that parts of it can be reopened. A
// policy says that by allowing those parts; an exception would lift their protections too.
func (c *converter) closesHome(deny pathRule) bool {
	return glob.Within(c.site.Home, deny.folder) &&
		slices.ContainsFunc(c.paths, func(r pathRule) bool { return r.reopens(deny) })
}

func (c *converter) addPaths() error {
	defaults, err := c.opened().Compile(policy.Spec{}, c.site)
	if err != nil {
		return err
	}
	for _, r := range c.paths {
		switch {
		case r.list == policy.FilesWrite && r.wild:
			c.offer(r.what, r.list, r.pattern, "on Linux a write pattern has had no effect")
		case c.closesHome(r):
			c.closeHome(r.what, defaults)
		default:
			c.addPath(r, defaults)
		}
	}
	if !c.claude {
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
	added := c.add(r.what, r.list, r.pattern, "")
	switch {
	case !added:
	case r.list == policy.FilesProtect && r.wild && r.syntax == sandboxGlob:
		c.remark(narrower, r.what, "on Linux a write pattern has had no effect, and now holds")
	case r.list == policy.FilesRead && !defaults.File(policy.Read, r.folder).Allowed,
		r.list == policy.FilesWrite && !defaults.File(policy.Write, r.folder).Allowed:
		c.remark(narrower, r.what, "a default rule restricts it; files.except can lift that")
	case r.list == policy.FilesRead:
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
func (c *converter) closeHome(what string, defaults *policy.Policy) {
	opened := []string{c.site.Workspace}
	for _, r := range c.paths {
		if !r.restricts() && !glob.Within(c.site.Home, r.folder) {
			opened = append(opened, r.folder)
		}
	}
	for _, rule := range defaults.List {
		name, _ := glob.Literal(rule.Pattern)
		overlaps := func(folder string) bool { return overlap(folder, name) }
		if rule.Kind == policy.FilesRead && glob.Within(name, c.site.Home) && !slices.ContainsFunc(opened, overlaps) {
			pattern := compose.Paths{Home: c.site.Home}.Literal(name)
			c.add(what, policy.FilesDeny, pattern, "The settings close the home folder.")
		}
	}
	c.remark(wider, what,
		"the system, the workspace, files.write and a toolchain that holds an allowed path stay readable")
}

func overlap(a, b string) bool { return glob.Within(a, b) || glob.Within(b, a) }

// reopen gives an allowRead its exception, unless that would lift more than the denyRead around it.
func (c *converter) reopen(r pathRule, defaults *policy.Policy) {
	if !slices.ContainsFunc(c.paths, func(deny pathRule) bool { return r.reopens(deny) && !c.closesHome(deny) }) {
		return
	}
	alsoLifted := func(other pathRule) bool {
		restricts := other.list == policy.FilesProtect || other.list == policy.FilesDeny && !r.reopens(other)
		return restricts && overlap(other.folder, r.folder)
	}
	if r.wild || !defaults.Throughout(policy.Write, r.folder) || slices.ContainsFunc(c.paths, alsoLifted) {
		c.offer(r.what, policy.FilesExcept, r.pattern,
			"an exception would lift the other restrictions there too, so the path stays denied")
	} else {
		c.add(r.what, policy.FilesExcept, r.pattern, "Reopened by allowRead.")
	}
}

// limitWorkspace makes up for the base profile's writable workspace, which srt has only if it is listed.
func (c *converter) limitWorkspace() {
	const what = "filesystem.allowWrite"
	listed := func(test func(folder string) bool) bool {
		return slices.ContainsFunc(c.paths, func(r pathRule) bool {
			return r.list == policy.FilesWrite && !r.wild && test(r.folder)
		})
	}
	switch {
	case listed(func(folder string) bool { return glob.Within(c.site.Workspace, folder) }):
	case listed(func(folder string) bool { return glob.Within(folder, c.site.Workspace) }):
		c.remark(wider, what,
			"the whole workspace is writable, not only the parts listed; add the others to files.protect")
	default:
		c.add(what, policy.FilesProtect, ".", "allowWrite does not list the workspace.")
	}
}
