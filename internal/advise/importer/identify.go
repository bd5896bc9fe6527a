package importer

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// tool is a program whose settings can be imported.
type tool string

const (
	claudeCode tool = "Claude Code"
	srt        tool = "srt"
	fence      tool = "fence"
	codex      tool = "Codex"
)

const whatIsRead = "import reads the settings of Claude Code, srt and fence, " +
	"and Codex's config.toml and requirements.toml"

// These are paths of keys, any of which marks a file.
const (
	// sandboxBlockKeys mark Claude Code's sandbox block, saved by itself.
	sandboxBlockKeys = "enabled excludedCommands autoAllowBashIfSandboxed"
	// sharedKeys are those that srt, fence and that block have in common.
	sharedKeys = "network.allowedDomains network.deniedDomains " +
		"filesystem.allowRead filesystem.denyRead filesystem.allowWrite filesystem.denyWrite"
	fenceKeys = "extends command ssh devices macos forceNewSession " +
		"filesystem.defaultDenyRead filesystem.strictDenyRead filesystem.allowExecute filesystem.wslInterop " +
		"network.allowLocalOutbound network.allowLocalOutboundPorts network.upstreamProxy network.defaultAction"
	codexKeys = "sandbox_mode sandbox_workspace_write default_permissions permissions shell_environment_policy " +
		"approval_policy profiles projects model model_provider mcp_servers features.network_proxy network_proxy " +
		"experimental_network allowed_sandbox_modes allowed_permission_profiles allowed_approval_policies " +
		"rules.prefix_rules"
)

// foreign is a kind of file that is given by mistake, and what marks it.
type foreign struct{ what, mark string }

var foreignJSON = []foreign{
	{"an agentd policy, which run takes as it is, with --policy",
		"files.read files.write files.deny files.protect network.allow network.deny commands.deny"},
	{"a profile of nono", "meta.name workdir security.groups filesystem.allow filesystem.read network.block"},
	{"Gemini CLI's settings", "general ui tools security context coreTools excludeTools selectedAuthType"},
	{"OpenCode's settings", "permission"},
	{"Claude Code's state; its settings are in .claude/settings.json", "numStartups oauthAccount"},
	{"a list of MCP servers", "mcpServers"},
	{"a package.json", "dependencies devDependencies scripts"},
	{"a tsconfig.json", "compilerOptions"},
	{"a seccomp profile", "syscalls"},
	{"Claude Code's settings, but has neither a sandbox block nor permissions", "hooks statusLine enabledPlugins"},
}

var foreignTOML = []foreign{
	{"a policy of Gemini CLI", "rule"},
	{"a Cargo.toml", "package workspace.members"},
	{"Cargo's settings", "registries source build.rustflags"},
	{"a pyproject.toml", "project build-system tool"},
}

// foreignText has files that do not parse. Their marks are regular expressions.
var foreignText = []foreign{
	{"an agentd policy, which run takes as it is, with --policy", `(?m)^version: +1\s`},
	{"Codex's rules for commands, which only Codex enforces", `(?m)^prefix_rule\(`},
	{"a Seatbelt profile", `(?m)^\(version 1\)`},
	{"TOML, which is read only from a file whose name ends in .toml", `\A(\s*#.*\n)*\s*(\[[\w.-]+\]\n|[\w.-]+ *=)`},
}

func (f foreign) refusal() error { return fmt.Errorf("this looks like %s; %s", f.what, whatIsRead) }

// explainText says what a text that does not parse is, if that can be told.
func explainText(name, text string, parseErr error) error {
	for _, f := range foreignText {
		if !isTOML(name) && regexp.MustCompile(f.mark).MatchString(text) {
			return f.refusal()
		}
	}
	return parseErr
}

// identify tells whose settings a file holds.
func identify(name string, root *object) (tool, error) {
	has := func(marks string) bool { return root.has(strings.Fields(marks)...) }
	others := foreignJSON
	switch {
	case isTOML(name) && (has(codexKeys) || filepath.Base(filepath.Dir(name)) == ".codex"):
		return codex, nil
	case isTOML(name):
		others = foreignTOML
	case root.kind("permissions") == '{' || root.kind("sandbox") == '{':
		return claudeCode, nil
	case has(sharedKeys):
		others = nil
	}
	for _, f := range others {
		if has(f.mark) {
			return "", f.refusal()
		}
	}
	switch {
	case isTOML(name):
	case has("permissions sandbox ignorePatterns " + sandboxBlockKeys):
		return claudeCode, nil
	case has(fenceKeys), isNamedFor(fence, name), namesFenceSchema(root):
		return fence, nil
	case has("network filesystem credentials"):
		return srt, nil
	}
	return "", errors.New("it has no setting of a sandbox; " + whatIsRead)
}

func isNamedFor(t tool, name string) bool {
	return strings.Contains(strings.ToLower(filepath.Base(name)), string(t))
}

func namesFenceSchema(root *object) bool {
	for _, m := range root.members {
		if m.key == "$schema" && strings.Contains(m.value.String(), "fence.schema") {
			return true
		}
	}
	return false
}
