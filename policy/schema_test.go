package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/test/manual"
)

func loadSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	must(t, err)
	return schema
}

// validate does what an editor does: it reads the YAML as JSON.
func validate(t *testing.T, schema *jsonschema.Schema, text string) error {
	t.Helper()
	var value any
	must(t, yaml.Unmarshal([]byte(text), &value))
	encoded, err := json.Marshal(withTextKeys(value))
	must(t, err)
	value, err = jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	must(t, err)
	return schema.Validate(value)
}

// withTextKeys spells numbers that are keys as text.
func withTextKeys(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			v[key] = withTextKeys(v[key])
		}
	case map[any]any:
		converted := map[string]any{}
		for key := range v {
			converted[fmt.Sprint(key)] = v[key]
		}
		return converted
	}
	return value
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	schema := loadSchema(t)
	check := func(text string, good bool) {
		_, parsed := parseDocument("policy.yaml", text)
		if valid := validate(t, schema, text); (parsed == nil) != good || (valid == nil) != good {
			t.Errorf("the parser says %v and the schema %v of:\n%s", parsed, valid, text)
		}
	}
	profiles, err := filepath.Glob("profiles/*.yaml")
	must(t, err)
	for _, name := range profiles {
		text, err := os.ReadFile(name)
		must(t, err)
		check(string(text), true)
	}
	for _, example := range slices.Concat(manual.Examples(t, manual.Policy), manual.Examples(t, manual.Baseline)) {
		check(whole(example.Text), true)
	}
	for _, text := range []string{
		"", "extends: strict", "extends: []", "extends:", "grants: none", "tools: none", "files:", "files: {read: }",
		"network: {private: true}",
		`files: {deny: ["~", {path: a, reason: b, quiet: true}]}`, "network: {listen: [{host: localhost}]}",
		"commands: {deny: [{name: a}, {path: /b}]}", "env: {set: {A: 1, B: true, C: , D: d}}", "audit: {allowed: []}",
		"limits: {memory: 1.5 GB, cpu: 0.5, processes: '64', time: 1h 30m}", "limits: {memory: 1048576, time: 7d}",
	} {
		check("version: 1\n"+text, true)
	}
	for _, text := range []string{
		"file: {}", "files: []", "files: {reed: []}", "files: {read: a}", `files: {read: [""]}`,
		`files: {read: [" a"]}`, "files: {read: [[a]]}",
		"files: {read: [{reason: a}]}", "files: {read: [{host: a}]}", "files: {read: [{path: a, quiet: maybe}]}",
		"commands: {deny: [{quiet: true}]}",
		"extends: {a: b}", "grants: some", "tools: all", "network: {private: 1}", "env: {set: [A]}",
		"env: {set: {A=B: c}}", "env: {set: {A: [b]}}",
		"audit: {allowed: [delete]}", "limits: {memory: 512}", "limits: {memory: lots}", "limits: {cpu: 0}",
		"limits: {processes: 1.5}", "limits: {time: 30}",
	} {
		check("version: 1\n"+text, false)
	}
	for _, text := range []string{"{}", "version: 2", "[version]"} {
		check(text, false)
	}
	for _, mode := range []string{"auto", "all"} {
		_, err := parseDocument("policy.yaml", "version: 1\ngrants: "+mode)
		check("version: 1\ngrants: "+mode, err == nil)
	}
}

// TestSchemaHasTheParsersKeys tries, in every mapping, each word that this package's source or the
// schema spells.
func TestSchemaHasTheParsersKeys(t *testing.T) {
	sources, err := filepath.Glob("*.go")
	must(t, err)
	words := map[string]bool{}
	for _, name := range append(sources, "schema.json") {
		text, err := os.ReadFile(name)
		must(t, err)
		for _, m := range regexp.MustCompile(`"([a-z_]+)"`).FindAllSubmatch(text, -1) {
			if !strings.HasSuffix(name, "_test.go") {
				words[string(m[1])] = true
			}
		}
	}
	mappings := 0
	// frame is a document with %s in the place that s describes.
	var visit func(s *jsonschema.Schema, frame string)
	visit = func(s *jsonschema.Schema, frame string) {
		for _, other := range append([]*jsonschema.Schema{s.Ref}, s.AnyOf...) {
			if other != nil {
				visit(other, frame)
			}
		}
		if items, ok := s.Items.(*jsonschema.Schema); ok {
			visit(items, fmt.Sprintf(frame, "[%s]"))
		}
		if values, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
			visit(values, fmt.Sprintf(frame, "{x: %s}"))
		}
		if s.Properties == nil {
			return
		}
		mappings++
		if s.AdditionalProperties != false {
			t.Errorf("schema.json allows any key in %s", frame)
		}
		for _, word := range slices.Sorted(maps.Keys(words)) {
			_, err := parseDocument("policy.yaml", fmt.Sprintf(frame, "{"+word+": [x]}"))
			said := fmt.Sprint(err)
			known := !strings.Contains(said, fmt.Sprintf("unknown key %q", word))
			if described := s.Properties[word] != nil; known != described {
				t.Errorf("%s: the parser has this key: %v; schema.json: %v", fmt.Sprintf(frame, "{"+word+"}"), known,
					described)
			} else if described {
				visit(s.Properties[word], fmt.Sprintf(frame, "{"+word+": %s}"))
			}
		}
	}
	visit(loadSchema(t), "%s")
	if mappings < 20 {
		t.Errorf("looked at only %d mappings", mappings)
	}
}
