package convert

import (
	"strings"

	"github.com/agentd/agentd/internal/draft"
)

// permissions converts those of Claude Code's rules that feed its sandbox.
func (c *converter) permissions(o *object) {
	for _, dir := range o.list("additionalDirectories") {
		c.path(item(o, "additionalDirectories", dir), draft.Write, ".", dir)
	}
	for _, key := range []string{"allow", "deny", "ask"} {
		for _, rule := range o.list(key) {
			what := item(o, key, rule)
			tool, argument, _ := strings.Cut(strings.TrimSpace(rule), "(")
			argument, closed := strings.CutSuffix(argument, ")")
			if !closed || argument == "" || !c.permission(what, key+" "+tool, argument) {
				if key == "allow" {
					c.remark(dropped, what, "it is about the agent's own prompts")
				} else {
					c.remark(wider, what, "only the agent enforces this rule; keep it in its settings")
				}
			}
		}
	}
}

func (c *converter) permission(what, kind, argument string) (known bool) {
	domain, isDomain := strings.CutPrefix(argument, "domain:")
	switch {
	case kind == "allow WebFetch" && isDomain:
		c.allowDomain(what, domain)
	case kind == "deny WebFetch" && isDomain:
		c.add(what, draft.NoHosts, draft.Entry{Pattern: domain})
	case kind == "allow Edit":
		c.rulePath(what, draft.Write, argument)
	case kind == "deny Edit", kind == "deny Write":
		c.rulePath(what, draft.Protect, argument)
	case kind == "deny Read":
		c.rulePath(what, draft.Deny, argument)
	default:
		return false
	}
	return true
}

// rulePath converts the path of a Read or Edit rule, where // is the root and / the project.
func (c *converter) rulePath(what string, list draft.List, name string) {
	switch {
	case strings.HasPrefix(name, "//"):
	case strings.HasPrefix(name, "/"):
		if name = "." + name; list != draft.Write && c.start != "." {
			c.path(what, list, c.start, name) // user settings belong to no project, so a restriction covers both readings
		}
	case list != draft.Write && !strings.Contains(strings.TrimSuffix(name, "/"), "/") && name != "." && !strings.HasPrefix(name, "~"):
		name = "**/" + name // as in .gitignore, a bare name is that name at any depth
	}
	c.path(what, list, ".", name)
}
