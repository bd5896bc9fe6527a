package glob

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const maxLinks = 40 // as in the kernel

// Step is one spelling of a pattern, or none, and the symlink that was followed to get it.
type Step struct{ Pattern, Link string }

// Links remembers what names are.
type Links map[string]seen

type seen struct {
	target  string // if it is a symlink
	missing bool
}

// target returns where a name leads, or "" if it is no symlink.
func (c Links) target(name string) string {
	s, known := c[name]
	// What the links of /proc mean depends on who asks.
	if known || strings.HasPrefix(name, "/proc/") {
		return s.target
	}
	s.missing = c[path.Dir(name)].missing
	if !s.missing {
		var err error
		s.target, err = os.Readlink(name)
		s.missing = errors.Is(err, syscall.ENOENT)
	}
	c[name] = s
	return s.target
}

// child is [path.Join] for a clean folder and one name.
func child(dir, name string) string {
	if dir == "/" || strings.HasSuffix(name, ".") {
		return path.Join(dir, name)
	}
	return dir + "/" + name
}

// Follow returns an absolute pattern, cleaned, and then what it becomes as each symlink before
// its first wildcard is replaced by its target. Every spelling counts, so that replacing a link in
// the middle of a chain cannot unhook a restriction. Dangling links and loops are no error.
func (c Links) Follow(pattern string) []Step {
	var steps []Step
	var link string // the last that was followed
	dir, todo := "/", Components(pattern)
	emit := func() {
		if len(todo) == 0 {
			steps = append(steps, Step{Escape(dir), link})
			return
		}
		rest := slices.DeleteFunc(slices.Clone(todo), func(c string) bool { return c == "." })
		for len(rest) > 0 && rest[len(rest)-1] == "**" {
			rest = rest[:len(rest)-1] // a path covers its subtree anyway
		}
		if slices.Contains(rest, "..") {
			steps = append(steps, Step{"", link}) // it means nothing until the link before it is followed
			return
		}
		steps = append(steps, Step{path.Join(Escape(dir), strings.Join(rest, "/")), link})
	}
	for len(todo) > 0 {
		name, plain := Literal(todo[0])
		if !plain {
			break
		}
		next := child(dir, name)
		target := c.target(next)
		if target == "" || len(steps) == maxLinks {
			dir, todo = next, todo[1:]
			continue
		}
		emit()
		link = next
		if path.IsAbs(target) {
			dir = "/"
		}
		todo = append(Components(Escape(target)), todo[1:]...)
	}
	emit()
	return steps
}

// Resolve is [Resolve], with what c remembers.
func (c Links) Resolve(name string) string {
	steps := c.Follow(Escape(name))
	resolved, _ := Literal(steps[len(steps)-1].Pattern)
	return resolved
}

// Resolve returns the absolute path name with its symlinks followed, as far as it exists.
func Resolve(name string) string { return Links{}.Resolve(name) }

// MatchName reports whether one component of a checked pattern matches a name.
func MatchName(component, name string) bool {
	if !hasSpecial(component) {
		return component == name
	}
	matched, _ := path.Match(goGlob(component), name)
	return matched
}

// Matches returns the files that a bound pattern names now. A pattern with ** has none, since
// finding them would take as long as the tree is large.
func Matches(pattern string) []string {
	if name, plain := Literal(pattern); plain {
		if _, err := os.Lstat(name); err != nil {
			return nil
		}
		return []string{name}
	}
	if slices.Contains(Components(pattern), "**") || strings.HasPrefix(pattern, "/proc/") {
		return nil
	}
	matches, _ := filepath.Glob(goGlob(pattern))
	return matches
}
