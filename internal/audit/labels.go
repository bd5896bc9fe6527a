package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

// The bounds of a sandbox's labels, which each of its events repeats.
const (
	MaxLabels     = 16
	MaxLabelValue = 256
	// MaxLabelsSize is for all of them together, as JSON.
	MaxLabelsSize = 1024
)

var labelKey = text.LazyRegexp(`^[A-Za-z0-9][A-Za-z0-9_./-]{0,62}$`)

// Labels are the keys and values that whoever started a sandbox gave it. Unlike a map, they can be compared.
type Labels struct {
	// object is their JSON as the log spells it, with sorted keys. It is empty if there are none.
	object string
}

// NewLabels checks labels, and masks what looks like a secret in their values.
func NewLabels(pairs map[string]string) (Labels, error) {
	if len(pairs) > MaxLabels {
		return Labels{}, fmt.Errorf("there are %d labels; give at most %d", len(pairs), MaxLabels)
	}
	masked := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if err := CheckLabel(key, pairs[key]); err != nil {
			return Labels{}, err
		}
		masked[key] = secret.Mask(pairs[key])
	}
	l := labelsOf(masked)
	if len(l.object) > MaxLabelsSize {
		return Labels{}, fmt.Errorf("the labels take %d bytes as JSON; shorten them to %d",
			len(l.object), MaxLabelsSize)
	}
	return l, nil
}

// CheckLabel says what is wrong with one label, if anything.
func CheckLabel(key, value string) error {
	switch {
	case !labelKey().MatchString(key):
		return fmt.Errorf("%q cannot be a label's key; use up to 63 letters, digits, dots, dashes, underscores "+
			"and slashes, with a letter or a digit first", text.Clip(key, 100))
	case value == "":
		return fmt.Errorf("the label %s is empty; is a variable not set?", key)
	case len(value) > MaxLabelValue:
		return fmt.Errorf("the label %s has %d bytes; shorten it to %d", key, len(value), MaxLabelValue)
	case !utf8.ValidString(value), strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("the label %s holds a control character, or bytes that are not UTF-8; leave those out", key)
	}
	return nil
}

// ParseLabels reads labels that are each written as KEY=VALUE.
func ParseLabels(entries []string) (Labels, error) {
	pairs := map[string]string{}
	for _, entry := range entries {
		key, value, ok := strings.Cut(entry, "=")
		if !ok {
			return Labels{}, errors.New("write a label as KEY=VALUE")
		}
		if _, repeated := pairs[key]; repeated {
			return Labels{}, fmt.Errorf("the label %s was given already", key)
		}
		pairs[key] = value
	}
	return NewLabels(pairs)
}

func labelsOf(pairs map[string]string) Labels {
	if len(pairs) == 0 {
		return Labels{}
	}
	var object strings.Builder
	_ = NewEncoder(&object).Encode(pairs) // every such map can be encoded
	return Labels{strings.TrimSuffix(object.String(), "\n")}
}

// IsZero reports whether there are none.
func (l Labels) IsZero() bool { return l.object == "" }

// Map returns a copy of the labels, which is never nil.
func (l Labels) Map() map[string]string {
	pairs := map[string]string{}
	_ = json.Unmarshal([]byte(l.object), &pairs) // it fails only if there are none
	return pairs
}

// Entries returns each label as KEY=VALUE, sorted by key.
func (l Labels) Entries() (entries []string) {
	pairs := l.Map()
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		entries = append(entries, key+"="+pairs[key])
	}
	return entries
}

// String lists the labels for people.
func (l Labels) String() string { return strings.Join(l.Entries(), ",") }

// Members returns each label as the log spells it: "KEY":"VALUE". Since a key needs no escapes, a sandbox has that
// label exactly if the JSON of its labels holds that text.
func (l Labels) Members() (members []string) {
	for key, value := range l.Map() {
		object := labelsOf(map[string]string{key: value}).object
		members = append(members, object[1:len(object)-1])
	}
	return members
}

// MarshalJSON writes an object.
func (l Labels) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(l.object, "{}")), nil }

// UnmarshalJSON takes any object of texts, since a record must be read whatever the bounds were when it was written.
// What a caller sends goes through [NewLabels] afterwards.
func (l *Labels) UnmarshalJSON(object []byte) error {
	var pairs map[string]string
	err := json.Unmarshal(object, &pairs)
	*l = labelsOf(pairs)
	return err
}
