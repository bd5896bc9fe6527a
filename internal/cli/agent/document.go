package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
)

const wrongType = "its key %s is not %s; mend that"

// document is a JSON file that keeps its comments, its order and its spacing while it is edited.
type document struct {
	root *hujson.Object
	// newline and indent are those that it uses.
	newline, indent string
}

func editJSON(text []byte, edit func(*document) error) ([]byte, error) {
	body, marked := bytes.CutPrefix(text, byteOrderMark)
	if !utf8.Valid(body) {
		return nil, errNotUTF8
	}
	if len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}\n")
	}
	// A comment in the last line needs an end.
	whole, err := hujson.Parse(slices.Concat(body, []byte("\n")))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON (%s); mend that", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	root, ok := whole.Value.(*hujson.Object)
	if !ok {
		return nil, errors.New("it is not a JSON object; mend that")
	}
	d := &document{root: root, newline: "\n", indent: "  "}
	if bytes.Contains(body, []byte("\r\n")) {
		d.newline = "\r\n"
	}
	if len(root.Members) > 0 {
		before := string(root.Members[0].Name.BeforeExtra)
		if last := before[strings.LastIndexByte(before, '\n')+1:]; last != "" && strings.TrimSpace(last) == "" {
			d.indent = last
		}
	}
	unedited := whole.Pack()
	if err := edit(d); err != nil || bytes.Equal(whole.Pack(), unedited) {
		return text, err
	}
	edited := bytes.TrimSuffix(whole.Pack(), []byte("\n"))
	if marked {
		edited = slices.Concat(byteOrderMark, edited)
	}
	return edited, nil
}

func (d *document) line(depth int) hujson.Extra {
	return hujson.Extra(d.newline + strings.Repeat(d.indent, depth))
}

// value spells valid JSON as it stands at a depth.
func (d *document) value(text []byte, depth int) hujson.Value {
	var spaced bytes.Buffer
	_ = json.Indent(&spaced, text, strings.Repeat(d.indent, depth), d.indent)
	v, _ := hujson.Parse(bytes.ReplaceAll(spaced.Bytes(), []byte("\n"), []byte(d.newline)))
	return v
}

// member returns the value of an object's key, which it adds if that is missing. Of two, the last counts.
func (d *document) member(object *hujson.Object, depth int, name, initial string) hujson.ValueTrimmed {
	for _, m := range slices.Backward(object.Members) {
		if nameOf(m) == name {
			return m.Value.Value
		}
	}
	if len(object.Members) == 0 && len(object.AfterExtra) == 0 {
		object.AfterExtra = d.line(depth - 1)
	}
	added := hujson.ObjectMember{
		Name:  hujson.Value{BeforeExtra: d.line(depth), Value: hujson.String(name)},
		Value: d.value([]byte(initial), depth),
	}
	added.Value.BeforeExtra = hujson.Extra(" ")
	object.Members = append(object.Members, added)
	return added.Value.Value
}

func (d *document) append(list *hujson.Array, depth int, text []byte) {
	if len(list.Elements) == 0 && len(list.AfterExtra) == 0 {
		list.AfterExtra = d.line(depth - 1)
	}
	added := d.value(text, depth)
	added.BeforeExtra = d.line(depth)
	list.Elements = append(list.Elements, added)
}

// setDefault gives a key of a section a value, unless it has one.
func (d *document) setDefault(section, name, value string) {
	if object, ok := d.member(d.root, 1, section, "{}").(*hujson.Object); ok {
		d.member(object, 2, name, value)
	}
}

func nameOf(m hujson.ObjectMember) string {
	name, _ := m.Name.Value.(hujson.Literal) // as every name is
	return name.String()
}

// valueOf returns the keys of a value that T has.
func valueOf[T any](v hujson.Value) (value T) {
	v = v.Clone()
	v.Standardize()
	_ = json.Unmarshal(v.Pack(), &value) // what is of another type is not ours
	return value
}

// removeMembers takes some members from an object, and reports whether that has emptied it.
func removeMembers(v hujson.ValueTrimmed, unwanted func(name string, value hujson.Value) bool) bool {
	object, ok := v.(*hujson.Object)
	if !ok {
		return false
	}
	before := len(object.Members)
	object.Members = slices.DeleteFunc(object.Members, func(m hujson.ObjectMember) bool {
		return unwanted(nameOf(m), m.Value)
	})
	left := len(object.Members)
	if 0 < left && left < before {
		object.AfterExtra = withoutComma(&object.Members[left-1].Value, object.AfterExtra)
	}
	return left == 0 && before > 0
}

// removeElements is removeMembers for a list.
func removeElements(v hujson.ValueTrimmed, unwanted func(hujson.Value) bool) bool {
	list, ok := v.(*hujson.Array)
	if !ok {
		return false
	}
	before := len(list.Elements)
	list.Elements = slices.DeleteFunc(list.Elements, unwanted)
	left := len(list.Elements)
	if 0 < left && left < before {
		list.AfterExtra = withoutComma(&list.Elements[left-1], list.AfterExtra)
	}
	return left == 0 && before > 0
}

// withoutComma moves what follows a last value to the end of its list. hujson would write a comma after it.
func withoutComma(last *hujson.Value, end hujson.Extra) hujson.Extra {
	end = slices.Concat(last.AfterExtra, end)
	last.AfterExtra = nil
	return end
}
