// Package golden holds tests to what has been promised: stored formats and exported names.
package golden

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the committed lists from the code")

// Lines compares lines with those of a committed file, in any order. cost says what losing one would break.
func Lines(t *testing.T, file string, lines []string, cost string) {
	t.Helper()
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	if *update {
		if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	promised := strings.Split(strings.TrimSpace(string(read(t, file))), "\n")
	for _, line := range promised {
		if !slices.Contains(lines, line) {
			t.Errorf("%s: this was removed or changed, which %s:\n%s", file, cost, line)
		}
	}
	for _, line := range lines {
		if !slices.Contains(promised, line) {
			t.Errorf("%s: this is new; if it is to be a promise, run this test with -update:\n%s", file, line)
		}
	}
}

// Whole checks that loaded, which came from a JSON file, still has all that the file says. It may have more.
func Whole[T any](t *testing.T, file string, loaded T) {
	t.Helper()
	WholeText(t, file, read(t, file), loaded)
}

// WholeText is [Whole] for a part of a file.
func WholeText[T any](t *testing.T, name string, stored []byte, loaded T) {
	t.Helper()
	again, err := json.Marshal(loaded)
	if err != nil {
		t.Fatal(err)
	}
	kept := leaves(t, again)
	for at, value := range leaves(t, stored) {
		if kept[at] != value {
			t.Errorf("%s: %s was stored as %s, and is read as %q", name, at, value, kept[at])
		}
	}
}

// leaves returns the plain values of a JSON text, by their paths.
func leaves(t *testing.T, text []byte) map[string]string {
	t.Helper()
	if !json.Valid(text) {
		t.Fatalf("not JSON: %s", text)
	}
	found := map[string]string{}
	var visit func(at string, value json.RawMessage)
	visit = func(at string, value json.RawMessage) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		var word string
		switch {
		case json.Unmarshal(value, &object) == nil:
			for key, member := range object {
				visit(at+"."+key, member)
			}
		case json.Unmarshal(value, &list) == nil:
			for i, item := range list {
				visit(fmt.Sprintf("%s[%d]", at, i), item)
			}
		case json.Unmarshal(value, &word) == nil:
			found[at] = fmt.Sprintf("%q", word) // however it was escaped
		default:
			found[at] = string(bytes.TrimSpace(value))
		}
	}
	visit("", text)
	return found
}

func read(t *testing.T, file string) []byte {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// Fields has a line for each field that encoding/gob stores of a type, and of those in it. gob goes by these names, and
// passes over any that it does not know.
func Fields(t reflect.Type) (lines []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return Fields(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() {
				lines = append(lines, t.Name()+"."+field.Name+" "+field.Type.String())
				lines = append(lines, Fields(field.Type)...)
			}
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}
