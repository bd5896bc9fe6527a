package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"reflect"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
)

// tree is a file of settings, with all the keys that agentd does not know.
type tree = map[string]any

// format is JSON, with comments, or TOML.
type format struct {
	unmarshal func([]byte, *tree) error
	encode    func(tree) ([]byte, error)
}

var byteOrderMark = []byte("\ufeff")

var errNotUTF8 = errors.New("it is not UTF-8 text; save it as UTF-8")

func formatOf(name string) format {
	if path.Ext(name) == ".toml" {
		return format{
			unmarshal: func(text []byte, t *tree) error { return toml.Unmarshal(text, t) },
			encode:    func(t tree) ([]byte, error) { return toml.Marshal(t) },
		}
	}
	return format{unmarshalJSON, func(t tree) ([]byte, error) { return json.MarshalIndent(t, "", "  ") }}
}

func unmarshalJSON(text []byte, t *tree) error {
	text, err := hujson.Standardize(append(bytes.Clone(text), '\n'))
	if err != nil {
		return err
	}
	in := json.NewDecoder(bytes.NewReader(text))
	in.UseNumber()
	return in.Decode(t)
}

// decode takes an empty file for one without keys.
func (f format) decode(text []byte) (t tree, err error) {
	text = bytes.TrimPrefix(text, byteOrderMark)
	switch {
	case !utf8.Valid(text):
		return nil, errNotUTF8
	case len(bytes.TrimSpace(text)) > 0:
		err = f.unmarshal(text, &t)
	}
	if t == nil {
		t = tree{}
	}
	return t, err
}

// at returns the table beneath some keys, or nil.
func at(t tree, keys ...string) tree {
	for _, key := range keys {
		t, _ = t[key].(tree)
	}
	return t
}

// typed returns the keys of a tree that T has. One whose value is of another type stays zero.
func typed[T any](t tree) (value T) {
	text, _ := json.Marshal(t) // then it has none
	_ = json.Unmarshal(text, &value)
	return value
}

// merged returns the settings inside, with each change that was made outside since base.
func merged(inside, base, outside tree) tree {
	result := tree{}
	maps.Copy(result, inside)
	for key := range base {
		if _, kept := outside[key]; !kept {
			delete(result, key)
		}
	}
	for key, value := range outside {
		old, known := base[key]
		table, isTable := value.(tree)
		switch {
		case known && reflect.DeepEqual(old, value):
		case isTable && at(inside, key) != nil:
			result[key] = merged(at(inside, key), at(base, key), table)
		default:
			result[key] = value
		}
	}
	return result
}
