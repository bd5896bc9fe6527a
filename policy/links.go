package policy

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const maxLinks = 40 // as in the kernel

// step is one spelling of a pattern, or none, and the symlink that was followed to get it.
type step struct{ pattern, link string }

// linkCache remembers symlinks' targets, and "" for other names.
type linkCache map[string]string

func (c linkCache) target(name string) string {
	target, ok := c[name]
	// What the links of /proc mean depends on who asks.
	if !ok && !strings.HasPrefix(name, "/proc/") {
		target, _ = os.Readlink(name)
		c[name] = target
	}
	return target
}

// follow returns an absolute pattern, cleaned, and then what it becomes as each symlink before
// its first wildcard is replaced by its target. Every spelling counts, so that replacing a link in
// the middle of a chain cannot unhook a restriction. Dangling links and loops are no error.
func (c linkCache) follow(pattern string) []step {
	var steps []step
	dir, link, todo := "/", "", components(pattern)
	emit := func() {
		rest := slices.DeleteFunc(slices.Clone(todo), func(c string) bool { return c == "." })
		for len(rest) > 0 && rest[len(rest)-1] == "**" {
			rest = rest[:len(rest)-1] // a path covers its subtree anyway
		}
		if slices.Contains(rest, "..") {
			steps = append(steps, step{"", link}) // it means nothing until the link before it is followed
			return
		}
		steps = append(steps, step{path.Join(Escape(dir), strings.Join(rest, "/")), link})
	}
	for len(todo) > 0 {
		name, plain := literal(todo[0])
		if !plain {
			break
		}
		next := path.Join(dir, name)
		target := c.target(next)
		if target == "" || len(steps) == maxLinks {
			dir, todo = next, todo[1:]
			continue
		}
		emit()
		if link = next; path.IsAbs(target) {
			dir = "/"
		}
		todo = append(components(Escape(target)), todo[1:]...)
	}
	emit()
	return steps
}

func (c linkCache) resolve(name string) string {
	steps := c.follow(Escape(name))
	resolved, _ := literal(steps[len(steps)-1].pattern)
	return resolved
}

func ownedByRoot(name string) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(name, &stat) == nil && stat.Uid == 0
}

// madeSinceStart reports whether a file is the user's, and was made or moved while the sandbox ran.
func (s Site) madeSinceStart(name string) bool {
	var stat syscall.Stat_t
	return !s.Started.IsZero() && (syscall.Lstat(name, &stat) != nil || stat.Uid == s.UID && time.Unix(stat.Ctim.Unix()).After(s.Started))
}

// Resolve returns the absolute path name with its symlinks followed, as far as it exists.
func Resolve(name string) string { return linkCache{}.resolve(name) }

// Matches returns the files that a bound pattern names now. A pattern with ** has none, since
// finding them would take as long as the tree is large.
func Matches(pattern string) []string {
	if name, plain := literal(pattern); plain {
		if _, err := os.Lstat(name); err != nil {
			return nil
		}
		return []string{name}
	}
	if slices.Contains(components(pattern), "**") || strings.HasPrefix(pattern, "/proc/") {
		return nil
	}
	matches, _ := filepath.Glob(goGlob(pattern))
	return matches
}

// Literal returns the one path that a bound rule names, if it has no wildcard.
func (r Rule) Literal() (string, bool) { return literal(r.Pattern) }
