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
	// maxSpelled caps the bytes of all rules, which braces and aliases can multiply.
	maxSpelled = 2 << 20
)

var errSpelled = fmt.Errorf("the rules spell more than %d paths or %d MiB; use fewer braces, or cover whole folders with one rule each",
	maxBound, maxSpelled>>20)

// document is one file, checked but not yet merged. A nil setting was not given.
type document struct {
	decoder
	extends []*yaml.Node
	rules   []Rule
	tools   map[string]Tool
	spelled int // the size of the rules
	private *bool
	noTools bool
	audited []Op
	setEnv  map[string]string
	limits  Limits

	credentials []Credential
}

// entryKind says, for the kinds that share a prefix, the key of an entry's long form and how to
// check an entry.
func entryKind(kind Kind) (key string, check func(string) error) {
	switch section, _, _ := strings.Cut(string(kind), "."); section {
	case "files":
		return "path", checkPath
	case "sockets":
		return "path", checkSocket
	case "commands":
		return "name", checkPath
	case "syscalls":
		return "name", checkSyscall
	case "env":
		return "name", checkVariable
	}
	if kind == NetworkListen {
		return "host", func(s string) error { _, err := parseListen(s); return err }
	}
	return "host", func(s string) error {
		h, err := parseHost(s)
		if err != nil || kind == NetworkDeny {
			return err
		}
		return h.checkReachable(s)
	}
}

func parseDocument(name, text string) (*document, error) {
	d := &document{decoder: decoder{name}}
	root, err := d.root(text)
	if err != nil {
		return nil, err
	}
	versioned := false
	err = d.mapping(root, "the policy", fields{
		"version": d.value("version", func(s string) error {
			if versioned = s == "1"; !versioned {
				return fmt.Errorf("this agentd reads version 1, not %q; upgrade it or write version: 1", s)
			}
			return nil
		}),
		"extends":     d.readExtends,
		"grants":      d.readGrants,
		"files":       d.section("files", fields{}, "read", "write", "protect", "no_delete", "deny", "ask", "except"),
		"network":     d.section("network", fields{"private": d.value("network.private", d.setPrivate)}, "allow", "deny", "ask", "listen"),
		"sockets":     d.section("sockets", fields{}, "allow", "deny"),
		"commands":    d.section("commands", fields{}, "allow", "deny", "ask"),
		"syscalls":    d.section("syscalls", fields{}, "allow", "deny"),
		"env":         d.section("env", fields{"set": d.readSetEnv}, "keep", "drop"),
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
func (d *document) section(name string, settings fields, lists ...string) func(*yaml.Node) error {
	for _, list := range lists {
		kind := Kind(name + "." + list)
		settings[list] = func(n *yaml.Node) error {
			return d.list(n, string(kind), func(item *yaml.Node) error { return d.readEntry(kind, item) })
		}
	}
	return func(n *yaml.Node) error { return d.mapping(n, name, settings) }
}

func (d *document) readEntry(kind Kind, n *yaml.Node) error {
	if len(d.rules) == maxRules {
		return d.errorAt(n, "more than %d rules; cover whole folders or domains with one rule each", maxRules)
	}
	rule := Rule{Kind: kind, Line: n.Line}
	key, _ := entryKind(kind)
	target := d.value(string(kind), func(s string) error { rule.Pattern = s; return checkEntry(kind, s) })
	if n.Kind == yaml.MappingNode {
		known := fields{
			key:      target,
			"reason": d.value("reason", func(s string) error { rule.Reason = strings.TrimSpace(s); return nil }),
			"quiet":  d.value("quiet", func(s string) (err error) { rule.Quiet, err = parseBool(s); return err }),
		}
		if key == "name" && strings.HasPrefix(string(kind), "commands.") {
			known["path"] = target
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
	if d.spelled += spelledSize(rule.Pattern) + len(rule.Reason); d.spelled > maxSpelled {
		return d.errorAt(n, "%v", errSpelled)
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
	_, check := entryKind(kind)
	return check(s)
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
	private, err := parseBool(s)
	d.private = &private
	return err
}

func (d *document) readSetEnv(n *yaml.Node) error {
	d.setEnv = map[string]string{}
	return d.pairs(n, "env.set", func(key, value *yaml.Node) (err error) {
		if key.Value == "" || strings.ContainsAny(key.Value, "=\x00") {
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
	choices := []string{string(Read), string(Write), string(Exec), string(Connect)}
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

func checkSocket(s string) error {
	if strings.HasPrefix(s, "@") {
		s = "./" + s
	}
	return checkPath(s)
}
