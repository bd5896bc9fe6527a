package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

const (
	maxFileSize = 1 << 20
	maxRules    = 10_000
	maxDepth    = 16
	// maxExpanded caps the bytes of all rules, which braces and aliases can multiply.
	maxExpanded = 2 << 20
)

const useFewerRules = "cover whole folders or domains with one rule each"

var errTooLong = fmt.Errorf("the rules spell more than %d paths or %d MiB; "+
	"use fewer braces, or cover whole folders with one rule each", maxBound, maxExpanded>>20)

// document is one file, checked but not yet merged. A nil setting was not given.
type document struct {
	decoder
	extends    []*yaml.Node
	rules      []Rule
	tools      map[string]Tool
	size       int // of the rules, expanded
	private    *bool
	view       ViewMode
	checkpoint *bool
	noTools    bool
	audited    []Op
	setEnv     map[string]string
	limits     Limits

	credentials []Credential
}

// grow counts bytes toward maxExpanded.
func (d *document) grow(bytes int) error {
	d.size += bytes
	if d.size > maxExpanded {
		return errTooLong
	}
	return nil
}

// counted returns set, with each value counted toward maxExpanded.
func (d *document) counted(set setter) setter {
	return func(s string) error {
		if err := d.grow(len(s) + 1); err != nil {
			return err
		}
		return set(s)
	}
}

// entryForms has, for each section, the key that an entry has in its long form, and what checks the entry.
var entryForms = map[string]struct {
	key   string
	check func(string) error
}{
	"files":    {"path", checkPath},
	"sockets":  {"path", checkSocket},
	"commands": {"name", checkPath},
	"syscalls": {"name", checkSyscall},
	"env":      {"name", checkVariable},
	"network":  {"host", checkHost},
	"git":      {"name", checkGitUse},
}

var fileLists = strings.Fields("read write scratch cache protect no_delete deny ask except approved approved_delete")

func parseDocument(name, text string) (*document, error) {
	d := &document{decoder: decoder{name}}
	root, err := d.root(text)
	if err != nil {
		return nil, err
	}
	versioned := false
	network := fields{"private": d.value("network.private", d.setPrivate), "only": d.readCeiling}
	err = d.mapping(root, "the policy", fields{
		"version": d.value("version", func(s string) error {
			versioned = true
			if s != "1" {
				return fmt.Errorf("this agentd reads version 1, not %q; upgrade it or write version: 1", s)
			}
			return nil
		}),
		"extends":     d.readExtends,
		"grants":      d.readGrants,
		"view":        d.value("view", d.setView),
		"checkpoint":  d.value("checkpoint", d.setCheckpoint),
		"files":       d.section("files", fields{}, fileLists...),
		"network":     d.section("network", network, "allow", "deny", "ask", "listen"),
		"sockets":     d.section("sockets", fields{}, "allow", "deny"),
		"commands":    d.section("commands", fields{}, "allow", "deny", "ask", "approved"),
		"syscalls":    d.section("syscalls", fields{}, "allow", "deny"),
		"env":         d.section("env", fields{"set": d.readSetEnv}, "keep", "drop"),
		"git":         d.section("git", fields{}, "allow"),
		"audit":       d.section("audit", fields{"allowed": d.readAudited}),
		"limits":      d.section("limits", d.limits.fields(d.decoder)),
		"credentials": d.readCredentials,
		"tools":       d.readTools,
	})
	if err == nil && !versioned {
		err = d.errorAt(root, `the policy has no version; start it with "version: 1"`)
	}
	return d, err
}

// section returns the reader of a mapping that holds the given settings and lists of rules.
func (d *document) section(name string, settings fields, lists ...string) reader {
	for _, list := range lists {
		kind := Kind(name + "." + list)
		settings[list] = func(n *yaml.Node) error {
			return d.list(n, string(kind), func(item *yaml.Node) error { return d.readEntry(kind, item) })
		}
	}
	return func(n *yaml.Node) error { return d.mapping(n, name, settings) }
}

// readCeiling refuses an empty list, which could mean no ceiling as well as no host.
func (d *document) readCeiling(n *yaml.Node) error {
	before := len(d.rules)
	err := d.list(n, string(NetworkOnly), func(item *yaml.Node) error { return d.readEntry(NetworkOnly, item) })
	if err == nil && len(d.rules) == before {
		return d.errorAt(n, `network.only is empty; list the hosts, or remove the key. `+
			`To allow none, deny "*", 0.0.0.0/0 and "[::/0]"`)
	}
	return err
}

func (d *document) readEntry(kind Kind, n *yaml.Node) error {
	if len(d.rules) == maxRules {
		return d.errorAt(n, "more than %d rules; "+useFewerRules, maxRules)
	}
	rule := Rule{Kind: kind, Line: n.Line}
	key := entryForms[kind.section()].key
	target := d.value(string(kind), checked(&rule.Pattern, func(s string) error { return checkEntry(kind, s) }))
	if n.Kind == yaml.MappingNode {
		known := d.values("", map[string]setter{"reason": trimmed(&rule.Reason), "quiet": boolean(&rule.Quiet)})
		known[key] = target
		if kind.section() == commandsSection {
			known["path"] = target
		}
		if kind == NetworkAllow {
			known["public"] = d.value("public", boolean(&rule.Public))
		}
		if err := d.mapping(n, "an entry of "+string(kind), known); err != nil {
			return err
		}
		if rule.Pattern == "" {
			return d.errorAt(n, "this entry of %s names nothing; add %q", kind, key+":")
		}
	} else if err := target(n); err != nil {
		return err
	}
	if err := d.grow(expandedSize(rule.Pattern) + len(rule.Reason)); err != nil {
		return d.errorAt(n, "%v", err)
	}
	d.rules = append(d.rules, rule)
	return nil
}

func checkEntry(kind Kind, s string) error {
	if s == "" {
		return errors.New("an entry is empty; remove it")
	}
	if strings.TrimSpace(s) != s {
		return fmt.Errorf("%q starts or ends with white space; remove it, or write it as ? if the name has it", s)
	}
	if strings.IndexAny(s, "“”„‘’") == 0 {
		return fmt.Errorf("%s starts with a curly quote, which YAML takes for part of the name; use straight quotes", s)
	}
	if first, _, _ := strings.Cut(s, "/"); isGuardPlace(first) && (kind != FilesProtect || s != first) {
		return fmt.Errorf("%s can only stand alone, in files.protect; to lift it, name a path in files.except", first)
	}
	if _, rest, named := variableIn(kind, s); named {
		return checkPath("./" + rest)
	}
	var err error
	switch kind {
	case NetworkListen:
		_, err = parseListen(s)
	case FilesScratch, FilesCache:
		err = checkFolder(s)
	case NetworkDeny:
		_, err = parseHost(s)
	default:
		err = entryForms[kind.section()].check(s)
	}
	return err
}

func (d *document) readExtends(n *yaml.Node) error {
	switch {
	case isNull(n):
		return nil
	case n.Kind == yaml.ScalarNode:
		d.extends = []*yaml.Node{n}
		return nil
	}
	d.extends = []*yaml.Node{}
	return d.list(n, "extends", func(item *yaml.Node) error {
		d.extends = append(d.extends, item)
		_, err := d.scalar(item, "extends")
		return err
	})
}

func (d *document) setPrivate(s string) error {
	d.private = new(bool)
	return boolean(d.private)(s)
}

func (d *document) setCheckpoint(s string) error {
	d.checkpoint = new(bool)
	return boolean(d.checkpoint)(s)
}

func (d *document) setView(s string) error {
	choices := []string{string(ViewOwn), string(ViewShared)}
	if !slices.Contains(choices, s) {
		return fmt.Errorf("unknown value %q for view; %s", s, suggest(s, choices))
	}
	d.view = ViewMode(s)
	return nil
}

func (d *document) readSetEnv(n *yaml.Node) error {
	d.setEnv = map[string]string{}
	return d.pairs(n, "env.set", func(key, value *yaml.Node) (err error) {
		if !isVariable(key.Value) {
			return d.errorAt(key, "%q cannot name a variable; write env.set as {NAME: value}", key.Value)
		}
		d.setEnv[key.Value], err = d.scalar(value, "the value of "+key.Value)
		return err
	})
}

func (d *document) readAudited(n *yaml.Node) error {
	if isNull(n) {
		return nil
	}
	d.audited = []Op{}
	choices := []string{string(Read), string(Write), string(Exec), string(Connect), string(Lookup)}
	return d.list(n, "audit.allowed", d.value("audit.allowed", func(s string) error {
		if !slices.Contains(choices, s) {
			return fmt.Errorf("unknown operation %q; %s", s, suggest(s, choices))
		}
		d.audited = append(d.audited, Op(s))
		return nil
	}))
}

func (d *document) readGrants(n *yaml.Node) error {
	return d.value("grants", func(s string) error {
		if !slices.Contains(grantModes, s) {
			return fmt.Errorf("unknown value %q for grants; %s", s, suggest(s, grantModes))
		}
		d.rules = append(d.rules, Rule{Kind: grantsKey, Pattern: s, Line: n.Line})
		return nil
	})(n)
}

func checkHost(entry string) error {
	_, err := parseReachable(entry)
	return err
}

func checkSyscall(name string) error {
	if !sysnames.Known(name) {
		return fmt.Errorf("unknown system call %q; %s", name, suggest(name, sysnames.All()))
	}
	return nil
}

func checkVariable(pattern string) error {
	if strings.HasPrefix(pattern, "$") && pattern != secretValues {
		return fmt.Errorf("%q starts with $; write the variable's name alone", pattern)
	}
	if _, err := path.Match(pattern, ""); err != nil || strings.Contains(pattern, "=") {
		return fmt.Errorf("%q is neither a variable's name nor a pattern such as MYCORP_*", pattern)
	}
	return nil
}

func isVariable(name string) bool { return name != "" && !strings.ContainsAny(name, "=\x00") }

func checkSocket(s string) error {
	if strings.HasPrefix(s, "@") {
		s = "./" + s
	}
	return checkPath(s)
}
