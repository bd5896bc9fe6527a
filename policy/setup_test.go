package policy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/match/glob"
)

// livedIn makes a site with a view. Its home folder has the entries, as for [tree], of which one that ends in * is a
// program. A ~ in the variables is that folder.
func livedIn(t *testing.T, variables string, entries ...string) Site {
	t.Helper()
	var names []string
	for _, entry := range entries {
		names = append(names, "home/"+strings.TrimSuffix(entry, "*"))
	}
	_, site := tree(t, names...)
	for _, entry := range entries {
		if program, ok := strings.CutSuffix(entry, "*"); ok {
			must(t, os.Chmod(site.Home+"/"+program, 0o755))
		}
	}
	site.View, site.Env = ViewOwn, SiteVariables(strings.Fields(strings.ReplaceAll(variables, "~", site.Home)))
	return site
}

// mustLoadAtHome leaves out the scratch folders, since a test's home folder lies in one and a user's does not.
func mustLoadAtHome(t *testing.T, spec *Spec, site Site) *Policy {
	t.Helper()
	rules, err := Parse(spec, nil)
	must(t, err)
	rules, _, err = rules.where(func(rule Rule) bool { return rule.Kind != FilesScratch }).Bind(site)
	must(t, err)
	p, err := Compile(rules)
	must(t, err)
	return p
}

// wantReal checks which of the host's own files, by their names in the home folder, can be read.
func wantReal(t *testing.T, p *Policy, site Site, readable, closed string) {
	t.Helper()
	host, err := Compile(p.where(func(rule Rule) bool { return !rule.Kind.Covers() }))
	must(t, err)
	for want, names := range map[bool]string{true: readable, false: closed} {
		for name := range strings.FieldsSeq(names) {
			if d := host.File(Read, site.Home+"/"+name); d.Allowed != want {
				t.Errorf("%s: readable is %t, by %s", name, d.Allowed, d.Rule.Name)
			}
		}
	}
}

// wantNothingHidden checks that reads need not be trapped.
func wantNothingHidden(t *testing.T, p *Policy) {
	t.Helper()
	for _, rule := range p.List {
		if name, plain := glob.Literal(rule.Pattern); plain && rule.Kind.opens() && !p.Throughout(Read, name) {
			t.Errorf("something is denied in %s, which %s allows", name, rule.Name)
		}
	}
}

func caches(p *Policy, site Site) (names []string) {
	for _, cover := range p.View().Covers {
		if cover.Kind == FilesCache {
			names = append(names, strings.TrimPrefix(cover.Path, site.Home+"/"))
		}
	}
	return names
}

func TestLocate(t *testing.T) {
	site := Site{Workspace: "/ws", Home: "/h", Env: SiteVariables([]string{
		"XDG_CACHE_HOME=/c/", "GOCACHE=~/g", "XDG_CONFIG_HOME=relative", "GOPATH=/a:/b", "GIT_CONFIG_GLOBAL=/dev/null",
	})}
	for usual, want := range map[string]string{
		"~/.cache/pip": "/c/pip", "~/.cache/go-build/x": "/h/g/x", "~/.config/gh": "/h/.config/gh",
		"~/go/pkg": "/a/pkg", "~/gone": "/h/gone", "~/.gitconfig": "/h/.gitconfig",
	} {
		if got := site.Locate(usual); got != want {
			t.Errorf("%s is at %s, want %s", usual, got, want)
		}
	}
}

func TestAllowancesFollowVariables(t *testing.T) {
	site := livedIn(t, "XDG_CACHE_HOME=~/c XDG_DATA_HOME=~/d CARGO_HOME=~/r[1] GOMODCACHE=~/mod NVM_DIR=~/.config/nvm",
		"c/pip/", "r[1]/bin/", "mod/")
	p := mustLoadAtHome(t, &Spec{}, site)
	wantReal(t, p, site, "c/pip/a d/pipx/a r[1]/bin/a r[1]/registry/a mod/a .config/nvm/a .nvm/a",
		"c/browser/cookies d/other r[1]/credentials.toml r[1]/other .config/other")
	wantNothingHidden(t, p)
	got := caches(p, site)
	for name, want := range map[string]bool{"c": true, "r[1]": true, "mod": true, ".cache": false, ".cargo": false} {
		if slices.Contains(got, name) != want {
			t.Errorf("the caches are %q; that %s is one should be %t", got, name, want)
		}
	}
}

func TestRestrictionsCoverBothPlaces(t *testing.T) {
	site := livedIn(t, "XDG_CONFIG_HOME=~/c GH_CONFIG_DIR=~/gh GNUPGHOME=~/g KUBECONFIG=~/k1:~/k2:k3 DOCKER_CONFIG=~ "+
		"NETRC=/dev/null")
	p := mustLoadAtHome(t, &Spec{AllowWrite: []string{"~"}}, site)
	wantRights(t, p, site.Home, map[string]string{
		".config/op/a": "", "c/op/a": "", "gh/a": "", "g/a": "", ".gnupg/a": "", "k1": "", "k2": "", "../ws/k3": "",
		"c/systemd/a": "r", "c/other": "rwd", ".docker/a": "", "notes": "rwd",
	})
	wantRights(t, p, "/", map[string]string{"dev/null": "rwd"})
	if d := p.File(Read, site.Home+"/g/a"); !strings.Contains(d.Rule.Reason, "GNUPGHOME") {
		t.Errorf("the reason does not name the variable: %s", d.Rule.Reason)
	}
}

func TestStrayVariablesAndLinksOpenNothing(t *testing.T) {
	const closed = "notes .config/app/token .cache/app/token .local/share/app/token .ssh/id Documents/a .m2/other"
	strays := strings.Fields("~ ~/.. / /tmp ~/.config ~/.cache ~/.local ~/.local/share ~/.ssh ~/Documents ~/.m2")
	for _, stray := range strays {
		site := livedIn(t, "RUSTUP_HOME="+stray+" GOCACHE="+stray+" XDG_CACHE_HOME="+stray+" CODEX_HOME="+stray,
			".config/app/token", ".cache/app/token", ".local/share/app/token", ".ssh/id", "Documents/a", ".m2/other")
		must(t, os.Symlink(strings.ReplaceAll(stray, "~", site.Home), site.Home+"/sdk"))
		p := mustLoadAtHome(t, &Spec{Profile: "codex"}, site)
		wantReal(t, p, site, "", closed)
		wantNothingHidden(t, p)
		if p.Covered(site.Home + "/notes") {
			t.Errorf("with %s, the home folder is a cache", stray)
		}
	}
}

func TestAnAgentsStateMoves(t *testing.T) {
	site := livedIn(t, "CLAUDE_CONFIG_DIR=~/work XDG_CACHE_HOME=~/c", "work/")
	p := mustLoadAtHome(t, &Spec{Profile: "claude"}, site)
	for name, real := range map[string]bool{"projects/a": true, "hooks/a": false, ".claude.json": false} {
		if p.Changes(site.Home+"/work/"+name) != real {
			t.Errorf("that the real %s can be changed should be %t", name, real)
		}
	}
	wantReal(t, p, site, "", ".claude/.credentials.json .cache/claude-cli-nodejs")
	if got := p.SetEnv["CLAUDE_CONFIG_DIR"]; got != site.Home+"/work" {
		t.Errorf("CLAUDE_CONFIG_DIR is %s", got)
	}
}

func TestLinkedSettings(t *testing.T) {
	site := livedIn(t, "", "dots/inputrc", "dots/claude.json", "dots/skill/a", "dots/private", ".ssh/id",
		".inputrc -> dots/inputrc", ".claude/settings.json -> ../dots/claude.json",
		".claude/skills/one -> ../../dots/skill", ".claude/skills/all -> ../..", ".claude/agents -> ../.ssh",
		".claude/planted -> ../dots/private", ".claude/CLAUDE.md -> /ws/a", "../ws/a -> /home/dots/private")
	p := mustLoadAtHome(t, &Spec{Profile: "claude"}, site)
	wantReal(t, p, site, "dots/inputrc dots/claude.json dots/skill/a", "dots/private notes .ssh/id")
	wantNothingHidden(t, p)
}

func TestStoresShowNoCredentials(t *testing.T) {
	site := livedIn(t, "", ".npm/", ".m2/", ".gem/", ".gradle/", ".nuget/", ".cache/")
	p := mustLoadAtHome(t, &Spec{}, site)
	wantReal(t, p, site, ".npm/_cacache/a .npm/_npx/a .m2/repository/a .cache/ms-playwright/chromium-1/a",
		".npm/_logs/a .m2/settings-security.xml .gem/credentials .gradle/daemon/a .nuget/NuGet/NuGet.Config "+
			".cache/huggingface/token .cache/ms-playwright/mcp-chrome/Cookies")
	wantRights(t, p, site.Home, map[string]string{".npm/_logs/a": "rwd", ".gradle/daemon/a": "rwd"})
}

func TestOnlyTheUsersToolsGetFolders(t *testing.T) {
	site := livedIn(t, "PATH=~/bin UV_CACHE_DIR=~/uv", "bin/bun*", "../ws/gradlew")
	got := caches(mustLoadAtHome(t, &Spec{}, site), site)
	for name, want := range map[string]bool{
		".cache": true, ".bun/install/cache": true, ".gradle": true, "uv": true, ".yarn/berry": false,
	} {
		if slices.Contains(got, name) != want {
			t.Errorf("the caches are %q; that %s is one should be %t", got, name, want)
		}
	}
	site.View = ViewShared
	wantRights(t, mustLoadAtHome(t, &Spec{}, site), site.Home,
		map[string]string{".bun/install/cache/a": "rwd", ".yarn/berry/a": "r"})
}

// The kernel has fixed what such a sandbox may read, so a reload may neither add to that nor hide a part of it.
func TestAnEarlierReleasesSandboxKeepsItsProfiles(t *testing.T) {
	rules, err := Parse(&Spec{}, nil)
	must(t, err)
	earlier := rules.where(func(rule Rule) bool { return !strings.HasPrefix(rule.Entry, "~/") })
	source := slices.IndexFunc(rules.Sources, func(s Source) bool { return s.Name == defaultProfile })
	earlier.List = append(earlier.List, Rule{Kind: FilesWrite, Pattern: "~/.npm", Entry: "~/.npm", Source: source})
	bound, _, err := earlier.Bind(nowhere)
	must(t, err)
	p, err := Compile(bound)
	must(t, err)
	bound, _, err = p.Reload(rules, earlier.Digests(), nowhere)
	must(t, err)
	p, err = Compile(bound)
	must(t, err)
	wantRights(t, p, nowhere.Home, map[string]string{".npm/_logs/a": "rwd", ".m2/repository/a": ""})
}
