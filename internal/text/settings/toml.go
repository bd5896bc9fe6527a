package settings

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// toml uses the library's parser and not its decoder, to keep the order and to see the comments.
func (s *stripper) toml(text string) error {
	parser := unstable.Parser{KeepComments: true}
	parser.Reset([]byte(text))
	var table []string
	items := map[string]int{}
	for parser.NextExpression() {
		node := parser.Expression()
		if next := node.Next(); next != nil {
			s.comment(string(next.Data))
		}
		switch node.Kind {
		case unstable.Table:
			table = tomlKey(node)
			s.line("[", writeTOMLKey(table), "]")
		case unstable.ArrayTable:
			written := writeTOMLKey(tomlKey(node))
			table = append(tomlKey(node), strconv.Itoa(items[written]))
			items[written]++
			s.line("[[", written, "]]")
		case unstable.KeyValue:
			if pair, keep := s.tomlPair(table, node); keep {
				s.line(pair)
			}
		default:
			s.comment(string(node.Data))
		}
	}
	if parser.Error() == nil {
		return nil
	}
	before := parser.Data()
	if wrong, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok && cap(wrong.Highlight) > 0 {
		before = before[:min(len(before), max(0, cap(before)-cap(wrong.Highlight)))]
	}
	return syntaxError(1 + bytes.Count(before, []byte("\n")))
}

func tomlKey(node *unstable.Node) (key []string) {
	for parts := node.Key(); parts.Next(); {
		key = append(key, string(parts.Node().Data))
	}
	return key
}

func writeTOMLKey(key []string) string {
	const bare = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	written := slices.Clone(key)
	for i, part := range key {
		if part == "" || strings.Trim(part, bare) != "" {
			written[i] = quoteTOML(cleanAddresses(part))
		}
	}
	return strings.Join(written, ".")
}

func quoteTOML(value string) string { return strings.ReplaceAll(quoteJSON(value), "\x7f", `\u007f`) }

func (s *stripper) tomlPair(table []string, node *unstable.Node) (string, bool) {
	own := tomlKey(node)
	if len(table)+len(own) > maxDepth {
		s.made.HadSecret = true
		return "", false
	}
	key := slices.Concat(table, own)
	name := key[len(key)-1]
	if len(key) == 3 && key[0] == "env" && name == "value" {
		name = key[1]
	}
	value, keep := s.tomlValue(key, name, node.Value())
	return writeTOMLKey(own) + " = " + value, keep
}

func (s *stripper) tomlValue(key []string, name string, node *unstable.Node) (string, bool) {
	if node.Kind == unstable.Array || node.Kind == unstable.InlineTable {
		return s.tomlList(key, name, node)
	}
	value, judge := string(node.Data), s.setting
	switch {
	case key[0] == "alias":
		name = ""
	case key[0] == "env":
		judge = s.property
	case strings.Contains(name, "credential-provider") && strings.Contains(value, " "),
		name == "credential-provider" && key[len(key)-1] != name && key[len(key)-1] != "0":
		name = "token" // the arguments of a provider, which may print it
	}
	clean, keep := judge(key, name, value)
	switch {
	case !keep:
		// cargo asks no private registry without a token, and refuses a variable that has no value.
		return quoteTOML(Placeholder), s.format == Cargo && (key[len(key)-1] == "token" || key[0] == "env")
	case name == "authenticate":
		return `"auto"`, true // with "always", uv would stop for want of a login
	case node.Kind == unstable.String:
		return quoteTOML(clean), true
	}
	return value, true
}

// tomlList leaves a whole array out for one secret, since the rest of a command line would mean something else.
func (s *stripper) tomlList(key []string, name string, node *unstable.Node) (string, bool) {
	if len(key) > maxDepth {
		s.made.HadSecret = true
		return "", false
	}
	var parts, words []string
	whole := true
	for children := node.Children(); children.Next(); {
		switch child := children.Node(); child.Kind {
		case unstable.Comment:
			s.tomlComments(child)
		case unstable.KeyValue:
			if pair, keep := s.tomlPair(key, child); keep {
				parts = append(parts, pair)
			}
		default:
			value, keep := s.tomlValue(append(slices.Clip(key), strconv.Itoa(len(parts))), name, child)
			parts, whole = append(parts, value), whole && keep
			if child.Kind == unstable.String && !strings.Contains(value, "://") {
				words = append(words, string(child.Data))
			}
		}
	}
	if node.Kind == unstable.InlineTable {
		return "{" + strings.Join(parts, ", ") + "}", true
	}
	if holdsSecret(strings.Join(words, " ")) {
		s.made.HadSecret, whole = true, false
	}
	return "[" + strings.Join(parts, ", ") + "]", whole
}

func (s *stripper) tomlComments(first *unstable.Node) {
	s.comment(string(first.Data))
	for more := first.Children(); more.Next(); {
		s.comment(string(more.Node().Data))
	}
}
