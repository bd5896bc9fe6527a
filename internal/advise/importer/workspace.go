package importer

import (
	"maps"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// plainPath matches a path each of whose characters can stand in a class.
var plainPath = text.LazyRegexp(`^[\w./-]{1,200}$`)

func (c *converter) writesWorkspace() bool {
	return c.tool == claudeCode || slices.ContainsFunc(c.paths, func(r pathRule) bool {
		return r.list == policy.FilesWrite && !r.wild && glob.Within(c.site.Workspace, r.folder)
	})
}

// limitWorkspace makes up for the base profile's writable workspace, which the other tools have only
// as far as it is listed.
func (c *converter) limitWorkspace() {
	c.limit(policy.FilesProtect, "writable", policy.FilesWrite)
	c.add("the workspace", policy.FilesProtect, "$GIT_STORE", "The git folder, if it is outside the workspace.")
	if c.unlistedDenied {
		c.limit(policy.FilesDeny, "readable", policy.FilesWrite, policy.FilesRead)
	}
}

// limit restricts all of the workspace but what is on the opening lists.
func (c *converter) limit(restriction policy.Kind, right string, opening ...policy.Kind) {
	var parts []string
	for _, r := range c.paths {
		part, inside := strings.CutPrefix(r.folder, c.site.Workspace+"/")
		switch {
		case r.wild || !slices.Contains(opening, r.list):
		case glob.Within(c.site.Workspace, r.folder):
			return
		case inside && plainPath().MatchString(part):
			parts = append(parts, part+"/")
		case inside:
			c.remark(narrower, r.what, "its name cannot be left out of a pattern, so it is not "+right)
		}
	}
	patterns, comment := []string{"."}, "The settings do not make the workspace "+right+"."
	if len(parts) > 0 {
		patterns, comment = allBut("./", parts), "All of the workspace but what the settings make "+right+"."
	}
	for _, pattern := range patterns {
		c.add("the workspace", restriction, pattern, comment)
	}
}

// allBut returns the patterns for every path that starts with prefix, and goes on with none of rests. Each
// of those ends in a slash. An exception would be shorter, but would lift every other restriction too.
func allBut(prefix string, rests []string) []string {
	next := map[string][]string{}
	for _, rest := range rests {
		if rest == "" {
			return nil
		}
		next[rest[:1]] = append(next[rest[:1]], rest[1:])
	}
	characters := slices.Sorted(maps.Keys(next))
	patterns := []string{prefix + "?*"}
	if class := strings.ReplaceAll(strings.Join(characters, ""), "/", ""); class != "" {
		patterns[0] = prefix + "[!" + class + "]*"
	}
	name := prefix[strings.LastIndex(prefix, "/")+1:]
	if next["/"] == nil && name != "" && name != "." && name != ".." {
		patterns = append(patterns, prefix)
	}
	for _, character := range characters {
		patterns = append(patterns, allBut(prefix+character, next[character])...)
	}
	return patterns
}
