package importer

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

// object is a JSON object or a TOML table from which keys are taken, so that those left over can be named.
type object struct {
	c       *converter
	prefix  string
	members []member
}

type member struct {
	key   string
	value hujson.Value
}

func membersOf(value hujson.Value) []member {
	var members []member
	if o, ok := value.Value.(*hujson.Object); ok {
		for _, m := range o.Members {
			members = append(members, member{m.Name.Value.(hujson.Literal).String(), m.Value})
		}
	}
	return members
}

func (c *converter) newObject(prefix string, value hujson.Value) *object {
	o := &object{c, prefix, membersOf(value)}
	c.objects = append(c.objects, o)
	return o
}

// name returns the full name of a key, for people.
func (o *object) name(key string) string {
	if key == "" || strings.ContainsAny(key, ` ."/:`) {
		return o.prefix + strconv.Quote(shown(key))
	}
	return o.prefix + shown(key)
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// resembles reports whether a key is another, or a slip for it: denyread and deny_read resemble denyRead.
func resembles(a, b string) bool {
	return strings.EqualFold(separators.Replace(a), separators.Replace(b))
}

// kind returns the kind of the value at a path of keys, such as network.deniedDomains, or 0 if there is none.
func (o *object) kind(path string) (kind hujson.Kind) {
	members := o.members
	for key := range strings.SplitSeq(path, ".") {
		i := slices.IndexFunc(members, func(m member) bool { return resembles(m.key, key) })
		if i < 0 {
			return 0
		}
		kind = members[i].value.Value.Kind()
		members = membersOf(members[i].value)
	}
	return kind
}

func (o *object) has(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return o.kind(path) != 0 })
}

// remove takes a key out. One that is repeated or misspelled stops the import: the tools differ in which
// value they use, and any of them may hold a restriction.
func (o *object) remove(key string) member {
	found := member{key, hujson.Value{Value: hujson.Literal("null")}}
	seen := false
	o.members = slices.DeleteFunc(o.members, func(m member) bool {
		switch {
		case !resembles(m.key, key):
			return false
		case m.key != key:
			o.c.fail("%s is not the name of a setting; write %s", o.name(m.key), key)
		case seen:
			o.c.fail("%s is given twice, and only one would count; join the two", o.name(key))
		}
		found, seen = m, true
		return true
	})
	return found
}

// all takes every member out of a table whose keys are the user's own, such as paths.
func (o *object) all() iter.Seq[member] {
	members := o.members
	o.members = nil
	return slices.Values(members)
}

// decode stops the import at a value of the wrong type, since that may be a restriction.
func decode[T any](o *object, m member, want string) (value T) {
	if err := json.Unmarshal(m.value.Pack(), &value); err != nil {
		o.c.fail("%s must be %s; correct it", o.name(m.key), want)
	}
	return value
}

// oneOf returns a member's value, which is one of the choices or, if it is missing, empty.
func (o *object) oneOf(m member, choices ...string) string {
	want := "one of " + strings.Join(choices, ", ")
	value := decode[string](o, m, want)
	if m.value.Value.Kind() == '"' && !slices.Contains(choices, value) {
		o.c.fail("%s must be %s; correct it", o.name(m.key), want)
	}
	return value
}

func (o *object) list(key string) []string {
	return decode[[]string](o, o.remove(key), "a list of strings")
}

func (o *object) text(key string) string { return decode[string](o, o.remove(key), "a string") }

// flag returns a key's truth value, or unset if it has none.
func (o *object) flag(key string, unset bool) bool {
	value := decode[*bool](o, o.remove(key), "true or false")
	if value == nil {
		return unset
	}
	return *value
}

func (o *object) child(m member) *object {
	if kind := m.value.Value.Kind(); kind != '{' && kind != 'n' {
		o.c.fail("%s must be an object or a table; correct it", o.name(m.key))
	}
	return o.c.newObject(o.name(m.key)+".", m.value)
}

func (o *object) object(key string) *object { return o.child(o.remove(key)) }

func (o *object) objects(key string) (list []*object) {
	m := o.remove(key)
	decode[[]struct{}](o, m, "a list of objects or tables")
	if array, ok := m.value.Value.(*hujson.Array); ok {
		for i, element := range array.Elements {
			list = append(list, o.child(member{fmt.Sprintf("%s[%d]", key, i), element}))
		}
	}
	return list
}

// tables takes out every member, each of which is a table under a name of the user's own. Only those
// that are then opened with [object.child] have their leftovers named.
func (o *object) tables() map[string]member {
	tables := map[string]member{}
	for m := range o.all() {
		tables[m.key] = m
	}
	return tables
}
