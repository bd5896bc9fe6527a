package importer

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/policy"
)

// coreVariables are what inherit = "core" lets through.
var coreVariables = strings.Fields("HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TEMP TMP TMPDIR USER")

var variableEscapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "$", `\$`)

// variablePattern returns the policy's pattern for one whose only wildcards are * and ?.
func variablePattern(pattern string) string { return variableEscapes.Replace(pattern) }

// codexEnvironment converts shell_environment_policy. There a variable must pass every filter, while
// env.keep lifts every drop, so nothing is kept that may be excluded.
func (c *converter) codexEnvironment(o *object) {
	what := strings.TrimSuffix(o.prefix, ".")
	excluded, included := codexFilters(o)
	for _, pattern := range excluded {
		c.add(what, policy.EnvDrop, variablePattern(pattern), "")
	}
	inherit := o.oneOf(o.remove("inherit"), "all", "core", "none")
	switch {
	case inherit == "none":
		included = nil
	case inherit == "core":
		notIncluded := func(name string) bool { return len(included) > 0 && !mayOverlapAny(name, included) }
		included = slices.DeleteFunc(slices.Clone(coreVariables), notIncluded)
	case len(included) == 0:
		return
	}
	c.add(what, policy.EnvDrop, "*", "")
	for _, pattern := range included {
		if mayOverlapAny(pattern, excluded) {
			c.offer(what+" "+shown(pattern), policy.EnvKeep, variablePattern(pattern), "it may lift an exclusion")
		} else {
			c.add(what, policy.EnvKeep, variablePattern(pattern), "")
		}
	}
}

func codexFilters(o *object) (excluded, included []string) {
	excluded = o.list("exclude")
	included = o.list("include_only")
	if !o.flag("ignore_default_excludes", true) {
		excluded = append(excluded, "*KEY*", "*SECRET*", "*TOKEN*")
	}
	filters := o.object("filters")
	for m := range filters.all() {
		if filters.oneOf(m, "exclude", "include") == "include" {
			included = append(included, m.key)
		} else {
			excluded = append(excluded, m.key)
		}
	}
	// A value may be a secret, so none is copied. The one that it replaces may be a secret too.
	set := o.object("set")
	for m := range set.all() {
		why := "its value is not copied; add it to env.set"
		if !slices.Contains(coreVariables, m.key) {
			excluded = append(excluded, m.key)
			why = "the variable is dropped, and " + why
		}
		o.c.remark(dropped, set.name(m.key), why)
	}
	return excluded, included
}

func mayOverlapAny(pattern string, others []string) bool {
	return slices.ContainsFunc(others, func(other string) bool { return mayOverlap(pattern, other) })
}
