package settings

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/text/yamlerr"
)

func (s *stripper) yaml(text string) error {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		line, _ := yamlerr.Describe(err, text)
		return syntaxError(line)
	}
	// The library loses some comments, and every document but the first.
	later := false
	for i, line := range lines(text) {
		later = later || i > 0 && strings.HasPrefix(line, "---")
		if !later {
			_, line, _ = strings.Cut(line, "#")
		}
		s.comment(line)
	}
	if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
		return nil
	}
	top := document.Content[0]
	if top.Kind != yaml.MappingNode {
		return syntaxError(top.Line)
	}
	walk := yamlWalk{stripper: s}
	clean := walk.node(nil, "", top)
	if walk.tooDeep {
		return errTooDeep
	}
	encoder := yaml.NewEncoder(&s.out)
	encoder.SetIndent(2)
	if encoder.Encode(clean) != nil || encoder.Close() != nil {
		return errNotText
	}
	return nil
}

// yamlWalk builds a new tree, with each alias written out.
type yamlWalk struct {
	*stripper
	size    int
	tooDeep bool
}

// node returns nil for what is left out.
func (w *yamlWalk) node(key []string, name string, node *yaml.Node) *yaml.Node {
	for node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	const nodeSize = 32
	w.size += nodeSize + len(name) + len(node.Value)
	w.tooDeep = w.tooDeep || len(key) > maxDepth || w.size > 2*MaxSize
	if w.tooDeep {
		return nil
	}
	clean := &yaml.Node{Kind: node.Kind}
	switch node.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			w.comment(pair[0].Value)
			name := w.npmAddress(cleanAddresses(pair[0].Value))
			value := w.node(append(slices.Clip(key), name), name, pair[1])
			if value != nil && pair[0].Kind == yaml.ScalarNode {
				clean.Content = append(clean.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, value)
			}
		}
	case yaml.SequenceNode:
		for i, item := range node.Content {
			if value := w.node(append(slices.Clip(key), strconv.Itoa(i)), name, item); value != nil {
				clean.Content = append(clean.Content, value)
			}
		}
	default:
		if key[0] == "aliases" {
			name = ""
		}
		value, keep := w.setting(key, name, node.Value)
		if !keep && strings.HasPrefix(name, "npmAuth") { // with npmAlwaysAuth, yarn stops without one
			value = Placeholder
		} else if !keep {
			return nil
		}
		clean.Value = value
		if node.Style != 0 {
			clean.Style = yaml.DoubleQuotedStyle
		}
	}
	return clean
}
