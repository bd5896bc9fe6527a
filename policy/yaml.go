package policy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/text/yamlerr"
)

// decoder reads the YAML of one file strictly: whatever it does not understand is an error.
type decoder struct{ file string }

// fields maps each key of a mapping to what reads its value.
type fields map[string]func(*yaml.Node) error

func (d decoder) errorAt(n *yaml.Node, format string, args ...any) error {
	return &Error{File: d.file, Line: n.Line, Message: fmt.Sprintf(format, args...)}
}

// root returns the one document in text.
func (d decoder) root(text string) (*yaml.Node, error) {
	in := yaml.NewDecoder(strings.NewReader(text))
	var doc, next yaml.Node
	err := in.Decode(&doc)
	if errors.Is(err, io.EOF) || err == nil && isNull(doc.Content[0]) {
		return nil, &Error{File: d.file, Line: 1, Message: `the file is empty; the shortest policy is "version: 1"`}
	}
	for err == nil {
		if err = in.Decode(&next); err == nil && !isNull(next.Content[0]) {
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

func follow(n *yaml.Node) *yaml.Node {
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
		key := follow(n.Content[i])
		if line, twice := seen[key.Value]; twice {
			return d.errorAt(key, "%q is already given on line %d; join the two", key.Value, line)
		}
		seen[key.Value] = key.Line
		if err := each(key, follow(n.Content[i+1])); err != nil {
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

func (d decoder) list(n *yaml.Node, what string, each func(*yaml.Node) error) error {
	if isNull(n) && n.Value != "~" {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		return d.errorAt(n, "%s must be a list; write it as [a, b], or with a dash before each entry", what)
	}
	for _, item := range n.Content {
		if err := each(follow(item)); err != nil {
			return err
		}
	}
	return nil
}

// scalar returns a value as it was written, so that a bare ~ is the home folder and not null.
func (d decoder) scalar(n *yaml.Node, what string) (string, error) {
	switch {
	case n.Kind != yaml.ScalarNode:
		return "", d.errorAt(n, "%s must be a single value; put quotes around one that holds { } [ ] or a colon and a space", what)
	case !strings.HasPrefix(n.Tag, "!!"):
		return "", d.errorAt(n, "%s starts with %q, which YAML takes for a tag; put quotes around it", what, n.Tag)
	case isNull(n) && n.Value != "~":
		return "", nil
	case strings.ContainsRune(n.Value, 0):
		return "", d.errorAt(n, "%s holds a NUL character; remove it", what)
	}
	return n.Value, nil
}

// value returns a reader that hands a scalar to set, and places set's error.
func (d decoder) value(what string, set func(string) error) func(*yaml.Node) error {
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

func parseBool(s string) (bool, error) {
	if on := strings.EqualFold(s, "true"); on || strings.EqualFold(s, "false") {
		return on, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

// lazyRegexp spares each program's start what few policies need.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
