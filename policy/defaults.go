package policy

import (
	"maps"
	"slices"
)

// The administrator's defaults lie between base and what a user writes: their exceptions lift base's rules, and a
// user's lift theirs. They bring in no profile unless they name it, so they cannot turn strict into default.

const defaultsName = "defaults"

// ReadDefaults reads and checks an administrator's defaults, for [Spec.Defaults].
func ReadDefaults(path string) (*Spec, error) {
	defaults := &Spec{Policy: path, Files: map[string]string{}}
	l := &loader{}
	l.use(&Spec{}, nil)
	_, err := l.loadDefaults(defaults, defaults.recordFile)
	return defaults, err
}

// loadDefaults comes before all other files, and returns the defaults' settings. Their variables are the caller's.
func (l *loader) loadDefaults(defaults *Spec, read func(string) (string, error)) (*document, error) {
	users, usersRead := l.req, l.read
	l.req, l.read = defaults, read
	l.inDefaults = true
	top, err := l.file(defaults.Policy, nil)
	l.req, l.read = users, usersRead
	l.inDefaults = false
	if err != nil {
		return nil, locate(err, defaultsName, 0)
	}
	// A user's file of the same name is another source.
	maps.DeleteFunc(l.loaded, func(_ string, index int) bool { return !l.rules.Sources[index].Builtin })
	l.defaults = append(slices.Clone(l.rules.Sources[top].Extends), top)
	return l.merged[top], nil
}

// settleDefaults comes after the user's files, whose merged settings are top.
func (l *loader) settleDefaults(top, defaults *document) {
	if base, loaded := l.loaded[baseProfile]; loaded {
		for i := range l.rules.Sources {
			if source := &l.rules.Sources[i]; source.Defaults && !slices.Contains(source.Extends, base) {
				source.Extends = append(source.Extends, base)
			}
		}
	}
	top.fillFrom(defaults)
}
