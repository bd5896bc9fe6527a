package importer

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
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
	// anyCase says that it also holds for the other spellings of its letters.
	anyCase bool
	// A reopenable denial is beaten by a reopening allowance inside it.
	reopenable, reopening bool
	// negatable says that a negation beats it, if that has a later position among the denied rules.
	negatable bool
	position  int
}

func (r pathRule) restricts() bool { return slices.Contains(restrictingLists, r.list) }

// homeVariable matches the start of a path that was meant to be in the home folder.
var homeVariable = regexp.MustCompile(`^\$(HOME|\{HOME\})(/|$)`)

// relativePath notes a path that may begin at c.start. A restriction covers the settings' own folder as well.
func (c *converter) relativePath(r pathRule, name string) {
	c.path(r, c.start, name)
	if r.restricts() && c.source != "" && c.source != c.start && strings.IndexAny(name, "/~$") != 0 {
		c.path(r, c.source, name)
	}
}

// path notes a path of the settings. If it is relative, it begins at start.
func (c *converter) path(r pathRule, start, name string) {
	switch {
	case strings.TrimSpace(name) == "":
		c.remark(dropped, r.what, "it is empty")
		return
	case len(name) > unix.PathMax:
		c.fail("%s is longer than a path can be; correct it", r.what)
		return
	case !r.restricts():
		c.onePath(r, start, name)
		return
	}
	// Not every tool expands these, but a restriction holds as it was meant.
	names, ok := expandBraces(homeVariable.ReplaceAllString(name, "~/"))
	if !ok {
		c.fail("%s has too many choices in braces to be converted; make it simpler", r.what)
	}
	for _, expanded := range names {
		c.onePath(r, start, expanded)
	}
}

func (c *converter) onePath(r pathRule, start, name string) {
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case name == "": // an empty choice
		return
	case first == "" || first == "~":
		start = first
	case strings.IndexAny(first, "~$%") == 0:
		kind := dropped
		if r.restricts() {
			kind = wider
		}
		c.remark(kind, r.what,
			"its start is not expanded, and stays the name of a folder; write ~/ or an absolute path")
		fallthrough
	default:
		rest = name
	}
	if r.anyCase && strings.ContainsFunc(rest, hasCaseBeyondASCII) {
		c.remark(wider, r.what, "letters outside ASCII match only in the case in which they are written")
	}
	for _, spelled := range c.spell(r, start, rest) {
		for _, pattern := range r.twins(start, spelled.pattern) {
			spelled.pattern = pattern
			c.paths = append(c.paths, spelled)
		}
	}
}

// twins returns the patterns that it takes for one pattern beneath start to hold as it does in the other tool.
func (r pathRule) twins(start, pattern string) []string {
	exact := pattern
	if r.anyCase {
		pattern = start + inAnyCase(pattern[len(start):])
	}
	// A pattern with ** does not cover what a link leads to, as the other tools' denials do.
	if below, ok := strings.CutPrefix(exact, "./**/"); ok && r.restricts() {
		exact = "./" + below
	}
	return slices.Compact([]string{exact, pattern})
}

// spell returns r once for each pattern that it takes to write the path name beneath start.
func (c *converter) spell(r pathRule, start, name string) []pathRule {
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
			c.fail("%s has too many wildcards to be converted; make it simpler", r.what)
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
