package policy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/text/units"
	"github.com/agentd/agentd/internal/text/yamlerr"
)

// decoder reads the YAML of one file strictly: whatever it does not understand is an error.
type decoder struct{ file string }

// A reader takes in a node, and a setter the text of a single value.
type (
	reader func(*yaml.Node) error
	setter func(string) error
)

// fields maps each key of a mapping to what reads its value.
type fields map[string]reader

func (d decoder) errorAt(n *yaml.Node, format string, args ...any) error {
	return errorf(d.file, n.Line, format, args...)
}

// root returns the one document in text.
func (d decoder) root(text string) (*yaml.Node, error) {
	in := yaml.NewDecoder(strings.NewReader(text))
	var doc, next yaml.Node
	err := in.Decode(&doc)
	if errors.Is(err, io.EOF) || err == nil && isNull(doc.Content[0]) {
		return nil, errorf(d.file, 1, `the file is empty; the shortest policy is "version: 1"`)
	}
	for err == nil {
		err = in.Decode(&next)
		if err == nil && !isNull(next.Content[0]) {
			return nil, d.errorAt(&next, `a second document starts here; remove the "---" or use extends`)
		}
	}
	if errors.Is(err, io.EOF) {
		return doc.Content[0], nil
	}
	line, message := yamlerr.Describe(err, text)
	return nil, &Error{File: d.file, Line: line, Message: message}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// pairs calls each for the entries of a mapping. An empty section is an empty mapping.
func (d decoder) pairs(n *yaml.Node, what string, each func(key, value *yaml.Node) error) error {
	if isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		return d.errorAt(n, "%s must be a mapping, written as key: value", what)
	}
	seen := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key := unalias(n.Content[i])
		if line, twice := seen[key.Value]; twice {
			return d.errorAt(key, "%q is already given on line %d; join the two", key.Value, line)
		}
		seen[key.Value] = key.Line
		if err := each(key, unalias(n.Content[i+1])); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) mapping(n *yaml.Node, what string, known fields) error {
	return d.pairs(n, what, func(key, value *yaml.Node) error {
		if read, ok := known[key.Value]; ok {
			return read(value)
		}
		return d.errorAt(key, "unknown key %q in %s; %s", key.Value, what,
			suggest(key.Value, slices.Sorted(maps.Keys(known))))
	})
}

func (d decoder) list(n *yaml.Node, what string, each reader) error {
	if isNull(n) && n.Value != "~" {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		return d.errorAt(n, "%s must be a list; write it as [a, b], or with a dash before each entry", what)
	}
	for _, item := range n.Content {
		if err := each(unalias(item)); err != nil {
			return err
		}
	}
	return nil
}

// scalar returns a value as it was written, so that a bare ~ is the home folder and not null.
func (d decoder) scalar(n *yaml.Node, what string) (string, error) {
	switch {
	case n.Kind != yaml.ScalarNode:
		return "", d.errorAt(n, "%s must be a single value; "+
			"put quotes around one that holds { } [ ] or a colon and a space", what)
	case !strings.HasPrefix(n.Tag, "!!"):
		return "", d.errorAt(n, "%s starts with %q, which YAML takes for a tag; put quotes around it", what, n.Tag)
	case isNull(n) && n.Value != "~":
		return "", nil
	case strings.ContainsRune(n.Value, 0):
		return "", d.errorAt(n, "%s holds a NUL character; remove it", what)
	}
	return n.Value, nil
}

// value returns a reader that hands a scalar to set, and gives set's error its file and line.
func (d decoder) value(what string, set setter) reader {
	return func(n *yaml.Node) error {
		s, err := d.scalar(n, what)
		if err != nil {
			return err
		}
		if err := set(s); err != nil {
			return d.errorAt(n, "%s: %v", what, err)
		}
		return nil
	}
}

// values returns the fields of a mapping whose keys each hold a single value. Errors name a key after prefix.
func (d decoder) values(prefix string, setters map[string]setter) fields {
	known := fields{}
	for key, set := range setters {
		known[key] = d.value(prefix+key, set)
	}
	return known
}

// parsed returns a setter that stores what parse makes of a value, or says what is wanted.
func parsed[T any](into *T, parse func(string) (T, bool), wanted string) setter {
	return func(s string) error {
		value, ok := parse(s)
		if !ok {
			return fmt.Errorf("%q is not %s", s, wanted)
		}
		*into = value
		return nil
	}
}

// checked returns a setter that stores a value as it is, and checks it.
func checked(into *string, check func(string) error) setter {
	return func(s string) error {
		*into = s
		return check(s)
	}
}

func trimmed(into *string) setter {
	return func(s string) error {
		*into = strings.TrimSpace(s)
		return nil
	}
}

func appended(to *[]string, check func(string) error) setter {
	return func(s string) error {
		*to = append(*to, s)
		return check(s)
	}
}

func anyText(string) error { return nil }

func boolean(into *bool) setter {
	return func(s string) error {
		*into = strings.EqualFold(s, "true")
		if !*into && !strings.EqualFold(s, "false") {
			return fmt.Errorf("%q is neither true nor false", s)
		}
		return nil
	}
}

// countUpTo returns a parser of whole numbers from 1 to most.
func countUpTo(most int64) func(string) (int64, bool) {
	return func(s string) (int64, bool) {
		n, err := strconv.ParseInt(s, 10, 64)
		return n, err == nil && n >= 1 && n <= most
	}
}

// timeFrom returns a parser of times of least or more.
func timeFrom(least time.Duration) func(string) (time.Duration, bool) {
	return func(s string) (time.Duration, bool) {
		t, ok := units.Duration(s)
		return t, ok && t >= least
	}
}
