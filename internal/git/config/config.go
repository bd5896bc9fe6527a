// Package config judges a change that a sandbox makes to a repository's settings. What is there already is the
// user's own. What is added must be known to run nothing.
//
// Each error is the end of a sentence that begins "The settings stay as they were, since", and quotes no value.
package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/settings"
)

// MaxSize is that of the largest file of settings.
const MaxSize = settings.MaxSize

// setting is one entry. Its subsection is as it was written, with its quotes.
type setting struct {
	section, subsection, name, value string
	bare                             bool
}

// key returns the setting's name as keys.go spells it.
func (s setting) key() string {
	if s.subsection == "" {
		return s.section + "." + s.name
	}
	return s.section + ".*." + s.name
}

// owner returns the name of the remote, the branch or the like.
func (s setting) owner() string { return unescape().ReplaceAllString(trimQuotes(s.subsection), "$1") }

func trimQuotes(s string) string { return strings.TrimSuffix(strings.TrimPrefix(s, `"`), `"`) }

// String returns the name that `git config` takes.
func (s setting) String() string {
	parts := slices.DeleteFunc([]string{s.section, s.owner(), s.name}, func(part string) bool { return part == "" })
	return text.Clip(strings.Join(parts, "."), 200)
}

var unescape = text.LazyRegexp(`\\(.)`)

func parse(content string) ([]setting, error) {
	parsed, _, err := settings.ParseGit(content)
	list := make([]setting, len(parsed))
	for i, s := range parsed {
		list[i] = setting{s.Section, s.Subsection, s.Name, s.Value, s.IsBare()}
	}
	return list, err
}

// Judge judges the changes to one repository's settings.
type Judge struct {
	// MayReach says why a new remote cannot be at an address, if it cannot.
	MayReach func(remote.Address) error
	// Remotes is nil for a worktree's own settings. Those add to a remote that is in another file, so they take none.
	Remotes *Remotes
}

// Change returns what is to take the place of old, which is empty for a new file. That is wanted, less any new
// core.worktree: a symlink could later lead that folder anywhere, and git finds a submodule's files without it.
func (j Judge) Change(old, wanted string) (string, error) {
	before, err := parse(old)
	if err != nil {
		return "", fmt.Errorf("the present file cannot be read: %w; mend it outside", err)
	}
	if len(wanted) <= MaxSize {
		wanted = withoutNewWorkTree(old, wanted)
	}
	after, err := parse(wanted)
	if err != nil {
		return "", fmt.Errorf("the new file cannot be read: %w", err)
	}
	if err := compareFixed(before, after); err != nil {
		return "", err
	}
	if err := checkSpelling(old, wanted); err != nil {
		return "", err
	}
	return wanted, j.judgeAdded(before, after)
}

// compareFixed keeps the order too, since the last of two settings counts.
func compareFixed(before, after []setting) error {
	loose := func(s setting) bool { return !s.isFixed() }
	before = slices.DeleteFunc(slices.Clone(before), loose)
	after = slices.DeleteFunc(slices.Clone(after), loose)
	if slices.Equal(before, after) {
		return nil
	}
	known := setOf(before)
	for _, s := range after {
		if !known[s] {
			return notHarmless(s)
		}
	}
	same := 0
	for same < min(len(before), len(after)) && before[same] == after[same] {
		same++
	}
	if same == len(before) {
		return notHarmless(after[same])
	}
	return fmt.Errorf("%s is the user's own setting, and only they can remove or move it", before[same])
}

func notHarmless(s setting) error {
	if s.section == "include" || s.section == "includeif" {
		return fmt.Errorf("%s brings in settings that cannot be judged, and may form a cycle", s)
	}
	return fmt.Errorf("%s is not known to be harmless outside the sandbox; git -c sets it for one command", s)
}

func setOf[T comparable](list []T) map[T]bool {
	set := make(map[T]bool, len(list))
	for _, item := range list {
		set[item] = true
	}
	return set
}

const (
	plainByte   = `[^\x00-\x08\x0a-\x1f\x7f"\\]`
	plainHeader = `\[[A-Za-z0-9-]+(?: "(?:` + plainByte + `|\\["\\])*")?\]`
	plainValue  = `(?:` + plainByte + `|\\["\\nt]|"(?:` + plainByte + `|\\["\\nt])*")*`
	plainEntry  = `[A-Za-z][A-Za-z0-9-]*(?:[ \t]*=` + plainValue + `)?`
)

var (
	plainLine = text.LazyRegexp(`^\x{feff}?[ \t]*(?:` + plainHeader + `|` + plainEntry + `|[#;][^\r\n]*)?[ \t]*\r?\n?$`)

	workTreeLine = text.LazyRegexp(`^\tworktree = "?\.\./[^\n]*\n$`)
)

// checkSpelling takes a new line only in the forms that git itself writes. So a difference between git's parser and
// this one cannot hide a setting.
func checkSpelling(old, wanted string) error {
	known := setOf(slices.Collect(strings.Lines(old)))
	number := 0
	for line := range strings.Lines(wanted) {
		number++
		if !known[line] && !known[strings.TrimSuffix(line, "\n")] && !plainLine().MatchString(line) {
			return fmt.Errorf("line %d is not one plain header, setting or comment; write it with git config", number)
		}
	}
	return nil
}

// withoutNewWorkTree takes out only the form that git writes for a submodule. Any other is refused.
func withoutNewWorkTree(old, wanted string) string {
	known := setOf(slices.Collect(strings.Lines(old)))
	var kept strings.Builder
	for line := range strings.Lines(wanted) {
		if known[line] || !workTreeLine().MatchString(line) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
