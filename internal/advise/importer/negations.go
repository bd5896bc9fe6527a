package importer

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// A denied Read(!x) takes x out of the relative Read rules before it, and out of nothing else. A
// policy's exception lifts every restriction on its path. So a negation cannot become a pattern:
// it becomes an exception for each file that it frees, and that nothing else restricts.

const (
	maxNegations = 64
	searchDepth  = 16
	searchTime   = 5 * time.Second
)

// negation is a denied rule that starts with !.
type negation struct {
	pathRule
	// matcher allows reading what the pattern matches.
	matcher *policy.Policy
}

// negatedUpTo holds, for one file, the positions of the last Read and the last Edit negation that match it.
// The rules before those positions do not hold for the file.
type negatedUpTo struct{ read, edit int }

// negate notes a negation. Whatever it starts with, it is relative to the workspace.
func (c *converter) negate(r pathRule, name string) {
	switch {
	case strings.HasSuffix(name, "/") || strings.HasSuffix(name, "/**") || strings.HasPrefix(name, "//") || name == "":
		c.remark(narrower, r.what, "it names no file, so all stays denied")
		return
	case len(c.negations) == maxNegations:
		c.remark(narrower, r.what, "there are too many negations, so what it names stays denied")
		return
	case len(name) > unix.PathMax:
		c.fail("%s is longer than a path can be; correct it", r.what)
		return
	case !strings.Contains(name, "/"):
		name = "**/" + name
	}
	// It is spelled as an allowance, which never covers more than was written.
	spelled := c.spell(pathRule{list: policy.FilesRead, syntax: gitignore}, ".", name)[0]
	r.pattern = spelled.pattern
	var allowed compose.Policy
	if err := allowed.Add(policy.FilesRead, compose.Entry{Pattern: r.pattern}); err != nil {
		c.remark(narrower, r.what, "it is not a pattern, so all stays denied")
		return
	}
	matcher, err := allowed.Compile(policy.Spec{}, c.site)
	if err != nil {
		c.remark(narrower, r.what, "it is too complex, so all stays denied")
		return
	}
	c.negations = append(c.negations, negation{r, matcher})
	c.remark(narrower, r.what, "it is lifted for the files that are there now, unless another rule covers them; "+
		"add later ones to files.except")
}

// matches reports whether the pattern names the file itself, and not just a folder above it.
func (n negation) matches(name string) bool {
	return n.matcher.File(policy.Read, name).Allowed && !n.matcher.File(policy.Read, path.Dir(name)).Allowed
}

// negationsOf returns what the negations do for a file.
func (c *converter) negationsOf(name string) (upTo negatedUpTo) {
	for _, n := range c.negations {
		switch {
		case !n.matches(name):
		case n.list == policy.FilesDeny:
			upTo.read = n.position
		default:
			upTo.edit = n.position
		}
	}
	return upTo
}

// negatedFiles returns the workspace's files that a negation matches. A plain name counts at the
// top even if it is missing.
func (c *converter) negatedFiles(workspace string) map[string]negatedUpTo {
	files := map[string]negatedUpTo{}
	consider := func(name string) {
		if upTo := c.negationsOf(name); upTo != (negatedUpTo{}) {
			files[name] = upTo
		}
	}
	for _, n := range c.negations {
		plain, ok := glob.Literal(strings.TrimPrefix(n.pattern, "./**/"))
		name := path.Join(workspace, plain)
		if _, err := os.Lstat(name); ok && errors.Is(err, fs.ErrNotExist) {
			consider(name)
		}
	}
	// What the search does not reach stays denied.
	sensitive.Walk(workspace, searchDepth, time.Now().Add(searchTime), func(name string, entry fs.DirEntry) bool {
		if entry.Type().IsRegular() {
			consider(name)
		}
		return entry.Name() != ".git" && entry.Name() != "node_modules"
	})
	return files
}

// restrictions returns a policy that refuses only what is restricted for a file with these negations.
func (c *converter) restrictions(upTo negatedUpTo) (*policy.Policy, error) {
	p := c.opened()
	_ = p.Add(policy.FilesProtect, compose.Entry{Pattern: "./**/" + startupFiles}) // it is agentd's own
	for _, r := range c.paths {
		before := upTo.edit
		if r.list == policy.FilesDeny {
			before = upTo.read
		}
		if negated := r.negatable && r.position < before; r.restricts() && !negated {
			// Any list will do for this. If the entry cannot be added, a remark has said so.
			_ = p.Add(policy.FilesProtect, compose.Entry{Pattern: r.pattern})
		}
	}
	return p.Compile(policy.Spec{}, c.site)
}

func (c *converter) addNegations() error {
	if len(c.negations) == 0 {
		return nil
	}
	all, err := c.restrictions(negatedUpTo{})
	if err != nil {
		return err
	}
	workspace := glob.Resolve(c.site.Workspace)
	files := c.negatedFiles(workspace)
	remaining := map[negatedUpTo]*policy.Policy{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// Nothing is reopened inside a folder that is restricted as a whole.
		if unrestricted(all, name) || !unrestricted(all, path.Dir(name)) {
			continue
		}
		upTo := files[name]
		if remaining[upTo] == nil {
			remaining[upTo], err = c.restrictions(upTo)
			if err != nil {
				return err
			}
		}
		if unrestricted(remaining[upTo], name) {
			pattern := compose.Paths{Workspace: workspace}.Literal(name)
			c.add("a negated file", policy.FilesExcept, pattern, "Negated with ! in the settings.")
		}
	}
	return nil
}

func unrestricted(p *policy.Policy, name string) bool {
	return p.File(policy.Read, name).Allowed && p.File(policy.Write, name).Allowed
}
