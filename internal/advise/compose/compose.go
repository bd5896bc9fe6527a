// Package compose writes policies for people to read and edit. Whatever text it is given stays one
// value or one comment.
package compose

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// order is that in which the lists are written. Those of env come last, since env.set follows them.
var order = []policy.Kind{
	policy.FilesRead, policy.FilesWrite, policy.FilesProtect, policy.FilesDeny, policy.FilesExcept,
	policy.NetworkAllow, policy.NetworkDeny, policy.NetworkListen, policy.SocketsAllow,
	policy.CommandsAllow, policy.SyscallsAllow, policy.EnvKeep, policy.EnvDrop,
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

// file is where the policy being written is said to lie. No real file is there, and binding does not protect it.
const file = "/proc/draft.yaml"

// Check returns the parser's objection to an entry, if it has one.
func Check(list policy.Kind, pattern string) error {
	if !utf8.ValidString(pattern) {
		return errors.New("it is not UTF-8")
	}
	section, name, _ := strings.Cut(string(list), ".")
	text := fmt.Sprintf("{version: 1, extends: [], %s: {%s: [%s]}}", section, name, scalar(pattern))
	_, err := policy.Parse(&policy.Spec{Policy: file, Files: map[string]string{file: text}}, nil)
	return withoutPosition(err)
}

// Compile loads the policy as a sandbox would. base holds the files that it extends.
func (p *Policy) Compile(base policy.Spec, site policy.Site) (*policy.Policy, error) {
	files := map[string]string{file: p.String()}
	maps.Copy(files, base.Files)
	base.Policy, base.Files = file, files
	rules, err := policy.Parse(&base, nil)
	if err != nil {
		return nil, withoutPosition(err)
	}
	site.Private = "/proc/private"
	if rules, _, err = rules.Bind(site); err != nil {
		return nil, withoutPosition(err)
	}
	compiled, err := policy.Compile(rules)
	return compiled, withoutPosition(err)
}

// withoutPosition drops an error's position in the generated text, which nobody has seen.
func withoutPosition(err error) error {
	if e, ok := errors.AsType[*policy.Error](err); ok && (e.File == file || e.File == "--policy") {
		return errors.New(strings.ReplaceAll(e.Message, file, "the policy"))
	}
	return err
}

// Opened returns a policy that extends others, with the whole file system on each of the lists.
// What that still refuses tells which kind of rule stands in the way.
func Opened(extends []string, lists ...policy.Kind) *Policy {
	p := &Policy{Extends: extends, lists: map[policy.Kind][]Entry{}, seen: map[entryKey]bool{}}
	for _, list := range lists {
		p.lists[list] = []Entry{{Pattern: "/"}}
	}
	return p
}
