package importer

import (
	"path"
	"strings"

	"github.com/agentd/agentd/policy"
)

// permissions converts those of Claude Code's rules that feed its sandbox.
func (c *converter) permissions(o *object) {
	for _, dir := range o.list("additionalDirectories") {
		c.path(pathRule{what: item(o, "additionalDirectories", dir), list: policy.FilesWrite}, ".", dir)
	}
	for _, key := range []string{"allow", "deny", "ask"} {
		for position, rule := range o.list(key) {
			tool, argument, _ := strings.Cut(strings.TrimSpace(rule), "(")
			argument, closed := strings.CutSuffix(argument, ")")
			r := pathRule{what: item(o, key, rule), syntax: gitignore, position: position}
			if !closed || argument == "" {
				tool = "" // a rule for a whole tool has no counterpart
			}
			c.permission(r, key, tool, argument)
		}
	}
}

func (c *converter) permission(r pathRule, key, tool, argument string) {
	domain, isDomain := strings.CutPrefix(argument, "domain:")
	switch kind := key + " " + tool; {
	case kind == "allow WebFetch" && isDomain:
		c.allowDomain(r.what, domain)
	case kind == "deny WebFetch" && isDomain:
		c.denyDomain(r.what, domain, "")
	case kind == "allow Edit":
		c.rulePath(r, policy.FilesWrite, argument)
	case kind == "deny Edit", kind == "deny Write":
		c.rulePath(r, policy.FilesProtect, argument)
	case kind == "deny Read":
		c.rulePath(r, policy.FilesDeny, argument)
	case key == "allow":
		c.remark(dropped, r.what, "it is about the agent's own prompts")
	default:
		c.remark(wider, r.what, "only the agent enforces this rule; keep it in its settings")
	}
}

// rulePath converts the path of a Read or Edit rule, which is written as in .gitignore. There //
// is the root, and / the project or the settings' folder.
func (c *converter) rulePath(r pathRule, list policy.Kind, name string) {
	r.list = list
	if trimmed := strings.TrimRight(name, " "); !strings.HasSuffix(trimmed, `\`) {
		name = trimmed
	}
	negated, isNegation := strings.CutPrefix(name, "!")
	switch {
	case isNegation && r.restricts():
		c.negate(r, negated)
	case isNegation:
		c.remark(dropped, r.what, "a negation allows nothing")
	case strings.HasPrefix(name, "//"), strings.HasPrefix(name, "~/"), name == "~":
		c.path(r, ".", name)
	case strings.HasPrefix(name, "/"):
		// The file may be a copy of a project's, so a restriction covers both readings.
		if r.restricts() && c.source != "" {
			c.path(r, c.source, "."+name)
		}
		c.path(r, ".", "."+name)
	default:
		r.negatable = true
		if r.restricts() && isOneName(name) {
			name = "**/" + name
		}
		c.path(r, ".", name)
	}
}

// isOneName reports whether a relative path is a single name, such as .env, ./build/ or secrets/**.
// A denial of one holds at any depth.
func isOneName(name string) bool {
	name = strings.TrimSuffix(path.Clean(name), "/**")
	return !strings.Contains(name, "/") && name != "." && name != ".."
}
