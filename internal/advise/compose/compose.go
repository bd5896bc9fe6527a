// Package compose writes policies for people to read and edit. Whatever text it is given stays one
// value or one comment.
package compose

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// order is that in which the lists are written. Those of env come last, since env.set follows them.
var order = []policy.Kind{
	policy.FilesRead, policy.FilesWrite, policy.FilesAsk, policy.FilesProtect, policy.FilesDeny, policy.FilesExcept,
	policy.NetworkAllow, policy.NetworkAsk, policy.NetworkDeny, policy.NetworkListen,
	policy.SocketsAllow, policy.SocketsDeny, policy.CommandsAllow, policy.CommandsAsk, policy.CommandsDeny,
	policy.SyscallsAllow, policy.EnvKeep, policy.EnvDrop,
}

// Entry is one rule.
type Entry struct {
	// Pattern is in the policy's own syntax; [Paths.Literal] and [Host] make one from a name.
	Pattern string
	// Comment stands above the entry, and is not repeated for those that follow with the same.
	Comment string
	// Reason is repeated in denials. Only an entry of policy.NetworkDeny has one.
	Reason string
	// Off entries are commented out.
	Off bool
}

// Policy is a policy being written.
type Policy struct {
	Extends []string
	SetEnv  map[string]string

	notes []string
	lists map[policy.Kind][]Entry
	seen  map[entryKey]bool
}

type entryKey struct {
	list    policy.Kind
	pattern string
	off     bool
}

// Note adds a line to the comment at the top.
func (p *Policy) Note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

// Add adds an entry, unless the list has it. It returns the parser's objection, if any.
func (p *Policy) Add(list policy.Kind, e Entry) error {
	key := entryKey{list, e.Pattern, e.Off}
	if p.seen[key] {
		return nil
	}
	if !slices.Contains(order, list) {
		return fmt.Errorf("%s is not a list that can be written", list)
	}
	if err := Check(list, e.Pattern); err != nil {
		return err
	}
	if p.seen == nil {
		p.seen, p.lists = map[entryKey]bool{}, map[policy.Kind][]Entry{}
	}
	p.seen[key] = true
	p.lists[list] = append(p.lists[list], e)
	return nil
}

// String returns the policy as YAML.
func (p *Policy) String() string {
	var b strings.Builder
	for _, note := range p.notes {
		b.WriteString(comment("", note))
	}
	bases := make([]string, len(p.Extends))
	for i, name := range p.Extends {
		bases[i] = scalar(name)
	}
	fmt.Fprintf(&b, "version: 1\nextends: [%s]\n", strings.Join(bases, ", "))
	current := ""
	open := func(key string) {
		section, name, _ := strings.Cut(key, ".")
		if section != current {
			fmt.Fprintf(&b, "\n%s:\n", section)
		}
		current = section
		fmt.Fprintf(&b, "  %s:\n", name)
	}
	for _, list := range order {
		if len(p.lists[list]) > 0 {
			open(string(list))
			writeEntries(&b, p.lists[list])
		}
	}
	if len(p.SetEnv) > 0 {
		open("env.set")
		for _, name := range slices.Sorted(maps.Keys(p.SetEnv)) {
			fmt.Fprintf(&b, "    %s: %s\n", scalar(name), scalar(p.SetEnv[name]))
		}
	}
	return b.String()
}

// writeEntries puts the entries without a comment first, so that none seems to have another's.
func writeEntries(b *strings.Builder, entries []Entry) {
	const indent = "    "
	comments, groups := []string{""}, map[string][]Entry{}
	for _, e := range entries {
		if e.Comment != "" && groups[e.Comment] == nil {
			comments = append(comments, e.Comment)
		}
		groups[e.Comment] = append(groups[e.Comment], e)
	}
	for _, c := range comments {
		if c != "" {
			b.WriteString(comment(indent, c))
		}
		for _, e := range groups[c] {
			line := "- " + scalar(e.Pattern)
			if e.Reason != "" {
				line = fmt.Sprintf("- {host: %s, reason: %s}", scalar(e.Pattern), scalar(e.Reason))
			}
			if e.Off {
				line = "# " + line
			}
			b.WriteString(indent + line + "\n")
		}
	}
}

// replacement is printable, but a policy that holds it is taken for damaged text.
const replacement = "\ufffd"

func comment(indent, s string) string {
	s = strings.ReplaceAll(text.Line(text.Clip(s, 1000)), replacement, `\u{fffd}`)
	return strings.TrimRight(indent+"# "+s, " ") + "\n"
}

const (
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
)

// scalar quotes s unless every YAML reader takes it for a string as it is. Go's escapes are YAML's too.
func scalar(s string) string {
	isPath := strings.HasPrefix(s, "/") || strings.HasPrefix(s, "./") || strings.HasPrefix(s, "~/")
	isWord := strings.IndexAny(s, letters) == 0 &&
		!slices.Contains([]string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}, strings.ToLower(s))
	if (isPath || isWord) && strings.Trim(s, letters+digits+"/._-~") == "" {
		return s
	}
	return strings.ReplaceAll(strconv.Quote(s), replacement, `\ufffd`)
}
