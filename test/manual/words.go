package manual

import (
	"reflect"
	"regexp"
	"strings"
)

// Keys returns the keys that the struct tag gives to the fields of the types, and of those within them.
func Keys(tag string, types ...reflect.Type) (keys []string) {
	for _, t := range types {
		for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			continue
		}
		for field := range t.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get(tag), ","); key != "" && key != "-" {
				keys = append(append(keys, key), Keys(tag, field.Type)...)
			} else if field.Anonymous {
				keys = append(keys, Keys(tag, field.Type)...)
			}
		}
	}
	return keys
}

// Flags returns the long flags that a help text names.
func Flags(help string) []string { return regexp.MustCompile(`--[a-z-]+`).FindAllString(help, -1) }
