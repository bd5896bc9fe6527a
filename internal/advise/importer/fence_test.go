package importer

import "testing"

const fenceSample = `{
	"extends": "code", // a template
	"network": {"allowedDomains": ["*"], "deniedDomains": ["no.test"],
		"allowLocalOutbound": true, "allowLocalOutboundPorts": [5432]},
	"filesystem": {"denyRead": ["data", "**/*.{a,b}"], "allowRead": ["data/pub"], "allowExecute": ["/srv/bin"]},
	"command": {"deny": ["terraform", "git push"], "allow": ["terraform plan"]},
	"ssh": {"deniedHosts": ["prod-*"]},
}`

func TestFence(t *testing.T) {
	wantMeanings(t, map[string]meaning{
		"known by its keys": {
			settings: fenceSample,
			allowed: "write ./a, read ./.env, connect ok.test:8080, connect localhost:5432, exec /srv/bin/a, " +
				"exec /usr/bin/git",
			refused: "write ./x/.env, write ./a.pem, read ./data/pub/a, read ./x/y.b, write ./x/.zshrc, " +
				"connect no.test, connect ok.test:22, connect localhost:5433, exec /usr/bin/terraform, " +
				"exec /usr/bin/sudo, exec /usr/bin/ssh, exec /usr/sbin/mkfs.ext4",
			remarks: []string{`Wider: extends "code"`, `Wider: command.deny "git push"`, "over: command.allow"},
		},
		"known by its name": {
			file: "fence.json", settings: `{"filesystem": {"denyRead": ["/d"], "allowRead": ["/d/pub"]}}`,
			refused: "read /d/pub/a, write ./a, exec /usr/bin/nsenter",
		},
		"known by its schema": {
			settings: `{"$schema": "https://example.com/fence.schema.json", "network": {}}`,
			refused:  "exec /usr/bin/nsenter",
		},
		"arguments judged for every process": {
			settings: `{"command": {"deny": ["git push"], "runtimeExecPolicy": "argv", "useDefaults": false}}`,
			allowed:  "exec /usr/bin/nsenter", refused: "exec /usr/bin/git",
			remarks: []string{`Narrower: command.deny "git push"`},
		},
		"reads denied by default": {
			settings: `{"filesystem": {"defaultDenyRead": true, "allowRead": ["docs"], "allowWrite": ["out"]}}`,
			allowed:  "read ./docs/a, write ./out/a", refused: "read ./a, write ./docs/a",
		},
		"another template": {
			settings: `{"extends": "git-readonly", "network": {"allowLocalOutboundPorts": [80]}}`,
			refused:  "write ./a, connect localhost:80", remarks: []string{"its denials are lost"},
		},
	})
}

func TestFenceFollowsExtends(t *testing.T) {
	p := newProject(t)
	p.write("../.config/fence/fence.jsonc", `{"filesystem": {"allowWrite": ["."], "denyRead": ["a"]}}`)
	p.write("team/base.json", `{"extends": "@base", "filesystem": {"denyWrite": ["b"]}}`)
	file := p.write("fence.json", `{"extends": "./team/base.json", "filesystem": {"denyRead": ["c"]}}`)
	p.want(file, map[string]string{"a": "", "b": "r", "c": "", "d": "rw"})
}

func TestBadFenceSettingsAreRefused(t *testing.T) {
	wantErrors(t, "fence.json", map[string]string{
		`{"extends": "./fence.json"}`:                "in a circle",
		`{"extends": "./missing.json"}`:              "no such file",
		`{"extends": "./"}`:                          "is not a file",
		`{"command": {"runtimeExecPolicy": "ARGV"}}`: "one of path, argv",
	})
}
