package importer

import "testing"

const codexSample = `
default_permissions = "dev"
features.network_proxy = true
mcp_servers.db.env.PASSWORD = "hunter2"

[permissions.team]
extends = ":workspace"
filesystem = {"~/lib/key" = "deny", "/data" = "deny", "/data/out" = "write", ":later" = "deny"}
network = {enabled = true, domains = {"**.a.test" = "allow", "x.a.test:443" = "deny"}}

[permissions.dev]
extends = "team"
workspace_roots = {"~/lib" = true, "~/off" = false}
network.unix_sockets = {"/run/a.sock" = "deny"}

[permissions.dev.filesystem.":workspace_roots"]
"**/*.env" = "deny"
"docs/**" = "read"

[permissions.unused.filesystem]
"~" = "write"

[shell_environment_policy]
filters = {"MY_*" = "exclude"}
set = {STAGE = "hunter2"}
`

const requirementsSample = `
allowed_sandbox_modes = ["read-only", "workspace-write"]
permissions.filesystem.deny_read = ["/**/*.key", "private"]
experimental_network = {enabled = true, allowed_domains = ["a.test"], denied_domains = ["b.test"]}
rules.prefix_rules = [
	{pattern = [{any_of = ["curl", "wget"]}], decision = "forbidden"},
	{pattern = [{token = "kubectl"}], decision = "prompt"},
	{pattern = [{token = "git"}, {token = "push"}], decision = "forbidden"},
]
`

func TestCodex(t *testing.T) {
	const profile = "default_permissions = 'p'\n[permissions.p]\n"
	meanings := map[string]meaning{
		"profiles": {
			settings: codexSample,
			allowed: "write ./a, read ./docs/a, write ~/lib/a, write /data/out/a, connect a.test, connect y.a.test, " +
				"env EDITOR",
			refused: "read ./x/a.env, read ~/lib/a.env, read ~/lib/key, write ./docs/a, write ./.git/index, " +
				"write ~/lib/.git/index, read ~/off/a, write ~/a, read /data/a, connect x.a.test:80, " +
				"connect b.test, socket /run/a.sock, env my_a, env STAGE",
			remarks: []string{`Wider: permissions.team.filesystem.":later"`, "over: permissions.unused"},
		},
		"requirements": {
			settings: requirementsSample,
			allowed:  "write ./a, exec /usr/bin/git",
			refused:  "read /opt/a.key, read ./private/a, connect a.test, exec /usr/bin/wget",
			asked:    "exec /usr/bin/kubectl",
			remarks:  []string{`Wider: rules.prefix_rules[2].pattern "git"`},
		},
		"requirements that let nothing be written": {
			settings: "allowed_sandbox_modes = ['read-only']\ndefault_permissions = ':workspace'",
			allowed:  "read ./a", refused: "write ./a",
		},
		"read-only": {
			settings: "sandbox_mode = 'read-only'\n" +
				"sandbox_workspace_write = {network_access = true, writable_roots = ['/out']}",
			allowed: "read ./a", refused: "write ./a, write /out/a, connect a.test",
		},
		"workspace-write": {
			settings: "sandbox_mode = 'workspace-write'\n" +
				"sandbox_workspace_write = {network_access = true, writable_roots = ['/out', 'near']}",
			allowed: "write ./a, write /out/a, write DIR/near/a, connect a.test:8080",
			refused: "write ./.git/index, write /out/.git/index, write ./.codex/a",
		},
		"full access": {
			settings: "sandbox_mode = 'danger-full-access'",
			allowed:  "write ./.git/index, connect a.test", refused: "write /a",
		},
		"no mode": {
			settings: "model = 'a'\nprojects.'/other'.trust_level = 'trusted'",
			refused:  "write ./a", remarks: []string{"Narrower: the workspace"},
		},
		"a trusted project": {
			settings: "projects.'/nowhere/home/ws'.trust_level = 'trusted'",
			allowed:  "write ./a", refused: "connect a.test",
		},
		"a profile of settings": {
			settings: "profile = 'a'\nsandbox_mode = 'workspace-write'\n" +
				"profiles = {a.sandbox_mode = 'read-only', b.sandbox_mode = 'danger-full-access'}",
			refused: "write ./a", remarks: []string{"over: profiles.b"},
		},
		"nothing listed": {settings: profile + "filesystem.':minimal' = 'read'", refused: "read ./a"},
		"the root denied": {
			settings: profile + "extends = ':workspace'\nfilesystem = {':root' = 'deny', '~' = 'deny'}",
			allowed:  "write ./a, read /usr/bin/a", refused: "read ~/bin/a",
		},
		"a readable workspace in a writable root": {
			settings: profile + "filesystem = {':root' = 'write', ':workspace_roots' = 'read'}",
			allowed:  "read ./a", refused: "write ./a",
		},
		"a read inside a denial": {
			settings: profile + "filesystem.':workspace_roots' = {'.' = 'write', d = 'none', 'd/pub' = 'read'}",
			refused:  "read ./d/a, write ./d/pub/a", remarks: []string{"stays denied"},
		},
		"a proxy without hosts": {
			settings: "features.network_proxy.enabled = true\n" + profile + "network.enabled = true",
			refused:  "connect a.test",
		},
		"limited methods": {
			settings: profile + "network = {enabled = true, mode = 'limited', domains.'a.test' = 'allow'}",
			refused:  "connect a.test", remarks: []string{"methods of HTTP"},
		},
		"core variables": {
			settings: "shell_environment_policy = {inherit = 'core', exclude = ['USER']}",
			allowed:  "env PATH", refused: "env EDITOR, env USER",
		},
		"no variables": {
			settings: "shell_environment_policy = {inherit = 'none', include_only = ['PATH']}", refused: "env PATH",
		},
		"included variables": {
			settings: "shell_environment_policy = {include_only = ['GO*', 'AWS_*'], exclude = ['aws_role*']}",
			allowed:  "env GOPATH", refused: "env EDITOR, env AWS_ROLE_ARN",
		},
		"the default exclusions": {
			settings: "shell_environment_policy.ignore_default_excludes = false", refused: "env KEYRING",
		},
	}
	for name, m := range meanings {
		m.file = "config.toml"
		t.Run(name, m.check)
	}
}

func TestBadCodexSettingsAreRefused(t *testing.T) {
	wantErrors(t, "config.toml", map[string]string{
		"model = 'a'\nmodel = 'b'":   "not valid TOML",
		"model = 'a'\nsandbox_mode":  "line 2",
		"sandbox_mode = 'readonly'":  "one of danger-full-access, read-only, workspace-write",
		"sandbox-mode = 'read-only'": "write sandbox_mode",
		"default_permissions = 'p'":  "not in this file",
		"model = 'a'\nprofile = 'p'": "not under profiles",
		"model = nan":                "nan",

		"default_permissions = 'p'\npermissions.p.extends = 'p'":            "extends itself",
		"default_permissions = 'p'\npermissions.p.filesystem.'/a' = 'Deny'": "one of deny",
		"default_permissions = ':workspace'\nsandbox_mode = 'read-only'":    "obeys only one",
	})
}
