package convert

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/draft"
	"github.com/agentd/agentd/internal/glob"
	"github.com/agentd/agentd/policy"
)

// pathRule is a path of the settings.
type pathRule struct {
	what    string
	list    draft.List
	pattern string
	// folder is the absolute path that the pattern names before its first wildcard.
	folder string
	wild   bool
}

func (c *converter) filesystem(o *object) {
	for _, l := range []struct {
		key  string
		list draft.List
	}{{"allowRead", draft.Read}, {"allowWrite", draft.Write}, {"denyWrite", draft.Protect}, {"denyRead", draft.Deny}} {
		for _, name := range o.list(l.key) {
			c.path(item(o, l.key, name), l.list, c.start, name)
		}
	}
}

// path notes a path of the settings, whose globs are the policy's without braces and escapes.
func (c *converter) path(what string, list draft.List, start, name string) {
	if strings.TrimSpace(name) == "" {
		c.remark(dropped, what, "it is empty")
		return
	}
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case first == "" || first == "~":
		start = first
	case strings.IndexAny(first, "~$%") == 0:
		c.remark(dropped, what, "its start is not expanded, and stays the name of a folder; write ~/ or an absolute path")
		fallthrough
	default:
		rest = name
	}
	parts := slices.DeleteFunc(strings.Split(rest, "/"), func(part string) bool { return part == "" || part == "." })
	for len(parts) > 0 && parts[len(parts)-1] == "**" {
		parts = parts[:len(parts)-1]
	}
	r := pathRule{what: what, list: list, pattern: start}
	r.folder, _ = glob.Literal(start + "/")
	if below, ok := strings.CutPrefix(r.folder, "~"); ok {
		r.folder = c.site.Home + below
	} else if start == "." {
		r.folder = c.site.Workspace
	}
	for _, part := range parts {
		wild := strings.NewReplacer(`\`, `\\`, "{", `\{`, "}", `\}`).Replace(part)
		for wild != "**" && strings.Contains(wild, "**") {
			wild = strings.ReplaceAll(wild, "**", "*")
		}
		if strings.ContainsAny(part, "*?[") && draft.Check(list, "/"+wild+"/") == nil {
			r.wild = true
		} else if wild = glob.Escape(part); !r.wild {
			r.folder = path.Join(r.folder, part)
		}
		r.pattern += "/" + wild
	}
	if r.pattern == "" || strings.TrimSpace(r.pattern) != r.pattern {
		r.pattern += "/"
	}
	r.folder = path.Clean(r.folder)
	c.paths = append(c.paths, r)
}

// reopens reports whether r is a narrower allowRead inside deny, which the other tools let win.
func (r pathRule) reopens(deny pathRule) bool {
	return r.list == draft.Read && deny.list == draft.Deny && !deny.wild && glob.Within(r.folder, deny.folder) && (r.wild || r.folder != deny.folder)
}

// closesHome reports whether deny shuts the home folder so that parts of it can be reopened. A
// policy says that by allowing those parts; an exception would lift their protections too.
func (c *converter) closesHome(deny pathRule) bool {
	return glob.Within(c.site.Home, deny.folder) && slices.ContainsFunc(c.paths, func(r pathRule) bool { return r.reopens(deny) })
}

func (c *converter) addPaths() error {
	defaults, err := draft.Opened(c.policy.Extends, draft.Write).Compile(policy.Request{}, c.site)
	if err != nil {
		return err
	}
	for _, r := range c.paths {
		switch {
		case r.list == draft.Write && r.wild:
			c.offer(r.what, r.list, r.pattern, "on Linux a write pattern has had no effect")
		case c.closesHome(r):
			c.remark(wider, r.what, "what the base profile and files.write allow there stays readable, such as toolchains and the workspace")
		case !c.add(r.what, r.list, draft.Entry{Pattern: r.pattern}):
		case r.list == draft.Protect && r.wild:
			c.remark(narrower, r.what, "on Linux a write pattern has had no effect, and now holds")
		case r.list == draft.Read && !defaults.File(policy.Read, r.folder).Allowed, r.list == draft.Write && !defaults.File(policy.Write, r.folder).Allowed:
			c.remark(narrower, r.what, "the base profile restricts it; files.except can lift that")
		case r.list == draft.Read:
			c.reopen(r, defaults)
		}
	}
	if !c.claude {
		c.limitWorkspace()
	}
	return nil
}

// reopen gives an allowRead its exception, unless that would lift more than the denyRead around it.
func (c *converter) reopen(r pathRule, defaults *policy.Policy) {
	if !slices.ContainsFunc(c.paths, func(deny pathRule) bool { return r.reopens(deny) && !c.closesHome(deny) }) {
		return
	}
	liftsMore := r.wild || !defaults.Throughout(policy.Write, r.folder) || slices.ContainsFunc(c.paths, func(other pathRule) bool {
		restricts := other.list == draft.Protect || other.list == draft.Deny && !r.reopens(other)
		return restricts && (glob.Within(other.folder, r.folder) || glob.Within(r.folder, other.folder))
	})
	if liftsMore {
		c.offer(r.what, draft.Except, r.pattern, "an exception would lift the other restrictions there too, so the path stays denied")
	} else {
		c.add(r.what, draft.Except, draft.Entry{Pattern: r.pattern, Comment: "Reopened by allowRead."})
	}
}

// limitWorkspace makes up for the base profile's writable workspace, which srt has only if it is listed.
func (c *converter) limitWorkspace() {
	const what = "filesystem.allowWrite"
	listed := func(test func(folder string) bool) bool {
		return slices.ContainsFunc(c.paths, func(r pathRule) bool { return r.list == draft.Write && !r.wild && test(r.folder) })
	}
	switch {
	case listed(func(folder string) bool { return glob.Within(c.site.Workspace, folder) }):
	case listed(func(folder string) bool { return glob.Within(folder, c.site.Workspace) }):
		c.remark(wider, what, "the whole workspace is writable, not only the parts listed; add the others to files.protect")
	default:
		c.add(what, draft.Protect, draft.Entry{Pattern: ".", Comment: "allowWrite does not list the workspace."})
	}
}
