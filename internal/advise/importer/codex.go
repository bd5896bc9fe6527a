package importer

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// These are Codex's built-in permission profiles.
const (
	readOnlyProfile  = ":read-only"
	workspaceProfile = ":workspace"
	fullProfile      = ":danger-full-access"
)

// modeProfiles has the profile that does the same as each value of sandbox_mode.
var modeProfiles = map[string]string{
	"read-only": readOnlyProfile, "workspace-write": workspaceProfile, "danger-full-access": fullProfile,
}

// codexSettings is what a permission profile and those that it extends add up to.
type codexSettings struct {
	// dir is the folder of the file.
	dir string
	// roots has the folders besides the workspace, as they were written, and whether each is turned on.
	roots   map[string]bool
	entries map[codexPlace]codexEntry
	network codexNetwork
	// readOnly says that the requirements let nothing be written.
	readOnly bool
}

// codex converts a config.toml or a requirements.toml, which share their permission profiles.
func (c *converter) codex(name string, root *object) {
	s := &codexSettings{dir: filepath.Dir(name), roots: map[string]bool{}, entries: map[codexPlace]codexEntry{}}
	permissions := root.object("permissions")
	profiles := permissions.tables()
	chosen := c.codexChoice(s, root)
	c.codexProfile(s, permissions, profiles, chosen, 0)
	c.codexWorkspaceWrite(s, root.object("sandbox_workspace_write"), chosen)
	for _, key := range slices.Sorted(maps.Keys(profiles)) {
		switch key { // in requirements.toml these two name no profile
		case "filesystem":
			c.codexDenyRead(s, permissions.child(profiles[key]))
		case "network":
			c.codexProxy(&s.network, permissions.child(profiles[key]))
		default:
			c.remark(dropped, permissions.name(key), "it is not in force; to import it, name it in default_permissions")
		}
	}
	features := root.object("features")
	if features.kind("network_proxy") == '{' {
		c.codexProxy(&s.network, features.object("network_proxy"))
	}
	s.network.proxied = features.flag("network_proxy", false) || s.network.proxied
	c.codexProxy(&s.network, root.object("network_proxy"))
	c.codexProxy(&s.network, root.object("experimental_network"))

	c.addCodexFiles(s)
	c.addCodexNetwork(s.network)
	c.codexEnvironment(root.object("shell_environment_policy"))
	c.codexRules(root.object("rules"))
	c.remark(dropped, "other settings files", "Codex also reads the system's, the user's and the project's "+
		"config.toml, and requirements.toml; import each, and join them with extends")
	c.remark(wider, "rules for commands", "only Codex enforces those in its rules folders")
	c.remark(narrower, "the agent itself",
		"the settings cover its commands only; to confine it too, extend codex in place of base")
}

// codexChoice returns the name of the permission profile that is in force.
func (c *converter) codexChoice(s *codexSettings, root *object) string {
	var mode, chosen string
	for _, o := range []*object{root, c.codexConfigProfile(root)} {
		mode = cmp.Or(o.oneOf(o.remove("sandbox_mode"), slices.Sorted(maps.Keys(modeProfiles))...), mode)
		chosen = cmp.Or(o.text("default_permissions"), chosen)
	}
	trusted := c.codexTrusts(root.object("projects"))
	limitsModes := root.has("allowed_sandbox_modes")
	modes := root.list("allowed_sandbox_modes")
	mayWrite := slices.Contains(modes, "workspace-write") || slices.Contains(modes, "danger-full-access")
	s.readOnly = limitsModes && !mayWrite
	allowed := decode[map[string]bool](root, root.remove("allowed_permission_profiles"), "a table of true or false")
	switch {
	case mode != "" && chosen != "":
		c.fail("it sets both sandbox_mode and default_permissions, and Codex obeys only one; remove the other")
	case mode != "":
		return modeProfiles[mode]
	case chosen != "":
		return chosen
	case allowed[workspaceProfile], allowed == nil && (trusted || mayWrite):
		return workspaceProfile
	}
	c.remark(narrower, "the workspace", "the file does not say that it can be changed, so it is read-only; "+
		"set sandbox_mode, or take it out of files.protect")
	return readOnlyProfile
}

// codexConfigProfile returns the table under profiles that the key profile names, which may be empty.
func (c *converter) codexConfigProfile(root *object) *object {
	name := root.text("profile")
	profiles := root.object("profiles")
	chosen := &object{}
	found := name == ""
	for m := range profiles.all() {
		if m.key == name {
			chosen, found = profiles.child(m), true
		} else {
			c.remark(dropped, profiles.name(m.key), "it is not in force; to import it, name it in profile")
		}
	}
	if !found {
		c.fail("%s is not under profiles; correct it, or import the file that holds it", item(root, "profile", name))
	}
	return chosen
}

// codexTrusts reports whether the workspace is a trusted project, which Codex lets be changed by default.
func (c *converter) codexTrusts(projects *object) bool {
	for m := range projects.all() {
		if filepath.IsAbs(m.key) && glob.Resolve(m.key) == glob.Resolve(c.site.Workspace) {
			return projects.child(m).text("trust_level") == "trusted"
		}
	}
	return false
}

// codexProfile adds a profile to s, over those that it extends, and takes it out of profiles.
func (c *converter) codexProfile(s *codexSettings, in *object, profiles map[string]member, name string, depth int) {
	if s.builtIn(name) {
		return
	}
	m, ok := profiles[name]
	if !ok || depth == maxExtends {
		c.fail("the permission profile %q is not in this file, or extends itself; "+
			"correct the name, or copy the profile here", shown(name))
		return
	}
	delete(profiles, name)
	o := in.child(m)
	o.remove("description")
	parent := o.text("extends")
	if parent != "" {
		c.codexProfile(s, in, profiles, parent, depth+1)
	}
	maps.Copy(s.roots, decode[map[string]bool](o, o.remove("workspace_roots"), "a table of true or false"))
	s.readEntries(o.object("filesystem"))
	network := o.object("network")
	s.network.enabled = network.flag("enabled", s.network.enabled)
	c.codexHosts(&s.network, network)
}

// codexWorkspaceWrite converts sandbox_workspace_write, which refines only the built-in profile for a workspace.
func (c *converter) codexWorkspaceWrite(s *codexSettings, o *object, chosen string) {
	o.remove("exclude_slash_tmp") // neither is shared with a sandbox
	o.remove("exclude_tmpdir_env_var")
	roots := o.list("writable_roots")
	online := o.flag("network_access", false)
	switch {
	case chosen == workspaceProfile:
		s.network.enabled = online
		for _, root := range roots {
			s.roots[root] = true
		}
	case online || len(roots) > 0:
		c.remark(dropped, "sandbox_workspace_write", "it counts only where sandbox_mode is workspace-write")
	}
}

// codexRules converts the rules for commands of a requirements.toml.
func (c *converter) codexRules(o *object) {
	for _, rule := range o.objects("prefix_rules") {
		rule.remove("justification")
		list := policy.CommandsDeny
		if rule.oneOf(rule.remove("decision"), "forbidden", "prompt") == "prompt" {
			list = policy.CommandsAsk
		}
		var programs, arguments []string
		for i, word := range rule.objects("pattern") {
			choices := word.list("any_of")
			if word.has("token") {
				choices = append(choices, word.text("token"))
			}
			if i == 0 {
				programs = choices
			} else {
				arguments = append(arguments, choices...)
			}
		}
		if len(programs) == 0 {
			c.fail("%s names no program; correct it", rule.name("pattern"))
		}
		for _, program := range programs {
			c.command(item(rule, "pattern", program), list, append([]string{program}, arguments...))
		}
	}
}
