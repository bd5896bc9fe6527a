package policy

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text/secret"
)

// secretValues, as an entry of env.drop, matches every variable whose value looks like a secret.
const secretValues = "$SECRET_VALUES"

// EnvRules returns the part of r that Environ needs, with more variables set.
func (r *Rules) EnvRules(more map[string]string) *Rules {
	set := map[string]string{}
	maps.Copy(set, r.SetEnv)
	maps.Copy(set, more)
	env := r.where(func(rule Rule) bool { return rule.Kind == EnvKeep || rule.Kind == EnvDrop }).entries()
	env.SetEnv = set
	return env
}

// Environ returns the environment that a sandbox gets in place of env, and the names of the
// variables that were dropped from it.
func (r *Rules) Environ(env []string) (kept, dropped []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if _, replaced := r.SetEnv[name]; replaced {
			continue
		}
		if r.drops(name, value, false) {
			dropped = append(dropped, name)
		} else {
			kept = append(kept, entry)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.SetEnv)) {
		if !r.drops(name, r.SetEnv[name], true) {
			kept = append(kept, name+"="+r.SetEnv[name])
		}
	}
	return kept, dropped
}

// drops reports whether a variable is dropped. env.keep lifts the drops of its own file and of those that it extends.
// One that is set for the sandbox, such as a credential's placeholder, is dropped only by the baseline's own files.
func (r *Rules) drops(name, value string, set bool) bool {
	name = strings.ToUpper(name)
	matches := func(rule Rule) bool {
		if rule.Pattern == secretValues {
			// A proxy's password is often written so that it makes no URL.
			return secret.In(value) || strings.HasSuffix(name, "_PROXY") && strings.Contains(value, "@")
		}
		pattern := strings.ToUpper(rule.Pattern)
		if part := strings.Trim(pattern, "*"); !strings.Contains(name, part) && !strings.ContainsAny(part, `*?[\`) {
			return false // as for most, and path.Match is slow to find it out
		}
		ok, _ := path.Match(pattern, name) // checked when parsed
		return ok
	}
	return slices.ContainsFunc(r.List, func(drop Rule) bool {
		source := r.Sources[drop.Source]
		if drop.Kind != EnvDrop || set && (!source.Fixed || source.isProfile()) || !matches(drop) {
			return false
		}
		return !slices.ContainsFunc(r.List, func(keep Rule) bool {
			return keep.Kind == EnvKeep && r.governs(keep.Source, drop.Source) && matches(keep)
		})
	})
}
