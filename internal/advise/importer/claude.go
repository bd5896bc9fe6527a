package importer

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

func (c *converter) claude(name string, root *object) {
	c.locate(filepath.Dir(name))
	block := root
	if root.has("sandbox", "permissions") {
		block = root.object("sandbox")
	}
	c.permissions(root.object("permissions"))
	for _, pattern := range root.list("ignorePatterns") { // an older way to deny reading
		c.rulePath(pathRule{what: item(root, "ignorePatterns", pattern), list: policy.FilesDeny}, pattern)
	}
	c.sandboxBlock(block)
	c.protectUnasked("./.claude/{workflows,scheduled_tasks.json}", "./{HEAD,objects,refs}",
		"~/.claude", "~/.claude.json")
	c.remark(dropped, "other settings files",
		"Claude Code merges managed, user, project and local settings; import each, and join them with extends")
	c.remark(narrower, "the agent itself", "the settings cover its commands only; "+
		"to confine it too, add its own hosts and state, and unprotect ~/.claude")
}

// locate finds where the paths of a settings file in dir start.
func (c *converter) locate(dir string) {
	if glob.Resolve(dir) == glob.Resolve(c.dirs.Claude) {
		c.start = c.literal(c.dirs.Claude)
		c.source = c.start
		return
	}
	if filepath.Base(dir) == ".claude" { // a project's, and not one for --settings
		dir = filepath.Dir(dir)
	}
	if glob.Resolve(dir) != glob.Resolve(c.site.Workspace) {
		c.source = c.literal(dir)
	}
}

func (c *converter) permissions(o *object) {
	for _, dir := range o.list("additionalDirectories") {
		c.path(pathRule{what: item(o, "additionalDirectories", dir), list: policy.FilesWrite}, ".", dir)
	}
	rules := func(key string, convert func(r pathRule, tool, argument string)) {
		for position, rule := range o.list(key) {
			tool, argument, _ := strings.Cut(strings.TrimSpace(rule), "(")
			argument, closed := strings.CutSuffix(argument, ")")
			if !closed || argument == "" {
				tool = "" // a rule for a whole tool has no counterpart
			}
			convert(pathRule{what: item(o, key, rule), position: position}, tool, argument)
		}
	}
	rules("allow", c.allowRule)
	rules("deny", c.denyRule)
	rules("ask", c.askRule)
}

func (c *converter) allowRule(r pathRule, tool, argument string) {
	domain, isDomain := strings.CutPrefix(argument, "domain:")
	switch {
	case tool == "WebFetch" && isDomain:
		c.allowDomain(r.what, domain)
	case tool == "Read":
		r.list = policy.FilesRead
		c.rulePath(r, argument)
	case tool == "Edit":
		r.list = policy.FilesWrite
		c.rulePath(r, argument)
	default:
		c.remark(dropped, r.what, "it is about the agent's own prompts")
	}
}

// denyRule also takes rules that Claude Code passes over, such as Write(x) and read(x), as they were meant.
func (c *converter) denyRule(r pathRule, tool, argument string) {
	r.negatable = tool == "Read" || tool == "Edit"
	switch strings.ToLower(strings.TrimSpace(tool)) {
	case "read", "grep", "glob":
		r.list = policy.FilesDeny
		c.rulePath(r, argument)
	case "edit", "write", "multiedit", "notebookedit":
		r.list = policy.FilesProtect
		c.rulePath(r, argument)
	case "webfetch":
		c.denyDomain(r.what, strings.TrimPrefix(argument, "domain:"), "")
	case "bash":
		c.bashRule(r.what, policy.CommandsDeny, argument)
	default:
		c.remark(wider, r.what, onlyTheAgent)
	}
}

func (c *converter) askRule(r pathRule, tool, argument string) {
	switch strings.ToLower(strings.TrimSpace(tool)) {
	case "read", "grep", "glob":
		r.list = policy.FilesDeny
		c.remark(narrower, r.what, "a policy cannot ask about a read, so it is denied")
		c.rulePath(r, argument)
	case "edit", "write", "multiedit", "notebookedit":
		r.list = policy.FilesAsk
		c.rulePath(r, argument)
	case "webfetch":
		c.askDomain(r.what, strings.TrimPrefix(argument, "domain:"))
	case "bash":
		c.bashRule(r.what, policy.CommandsAsk, argument)
	default:
		c.remark(wider, r.what, onlyTheAgent)
	}
}

// bashRule converts what stands in Bash(...), where "curl:*" and "curl *" take any arguments.
func (c *converter) bashRule(what string, list policy.Kind, command string) {
	words := strings.Fields(strings.TrimSuffix(command, ":*"))
	if len(words) == 2 && words[1] == "*" {
		words = words[:1]
	}
	c.command(what, list, words)
}

// rulePath converts the path of a Read or Edit rule, which is written as in .gitignore, and matches
// in any letter case. There // is the root, and / the project or the settings' folder.
func (c *converter) rulePath(r pathRule, name string) {
	r.syntax = gitignore
	r.anyCase = r.restricts()
	if trimmed := strings.TrimRight(name, " "); !strings.HasSuffix(trimmed, `\`) {
		name = trimmed
	}
	if trimmed := strings.TrimLeft(name, " "); trimmed != name && r.restricts() && !strings.HasPrefix(trimmed, "!") {
		c.rulePath(r, trimmed)
	}
	negated, isNegation := strings.CutPrefix(name, "!")
	switch {
	case isNegation && r.negatable:
		c.negate(r, negated)
	case isNegation:
		c.remark(dropped, r.what, "only a denied Read or Edit rule can be negated, so this lifts nothing")
	case strings.HasPrefix(name, "//"), strings.HasPrefix(name, "~/"), name == "~", homeVariable.MatchString(name):
		r.negatable = false
		c.path(r, ".", name)
	case strings.HasPrefix(name, "/"):
		r.negatable = false
		c.anchoredPath(r, name)
	case r.restricts() && isOneName(name):
		c.path(r, ".", "**/"+name)
	default:
		c.path(r, ".", name)
	}
}

// anchoredPath converts a path with one leading slash.
func (c *converter) anchoredPath(r pathRule, name string) {
	if !r.restricts() {
		c.path(r, c.start, "."+name)
		return
	}
	// The file may be a copy of a project's, so a restriction covers both readings.
	if c.source != "" {
		c.path(r, c.source, "."+name)
	}
	c.path(r, ".", "."+name)
}

// isOneName reports whether a relative path is a single name, such as .env, ./build/ or secrets/**.
// A denial of one holds at any depth.
func isOneName(name string) bool {
	name = strings.TrimSuffix(path.Clean(name), "/**")
	return !strings.Contains(name, "/") && name != "." && name != ".."
}
