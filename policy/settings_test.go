package policy

import (
	"slices"
	"strings"
	"testing"
)

const npmToken = "//r.test/:_authToken=abcdefgh\n"

// wantShown checks paths below dir against "copy", "real" and "refused".
func wantShown(t *testing.T, p *Policy, dir string, want map[string]string) {
	t.Helper()
	for name, how := range want {
		got := "refused"
		switch readable := p.File(Read, dir+"/"+name).Allowed; {
		case readable && p.Covered(dir+"/"+name):
			got = "copy"
		case readable:
			got = "real"
		}
		if got != how {
			t.Errorf("%s is %s, want %s", name, got, how)
		}
	}
}

func loadSettings(t *testing.T, site Site, view ViewMode, files string) (*Policy, string) {
	t.Helper()
	site.View = view
	p, warnings, err := load(request("version: 1\nextends: [base]\nfiles: {"+files+"}"), nil, site)
	must(t, err)
	return p, strings.Join(warnings, "\n")
}

func TestOtherRulesDecideHowASettingIsShown(t *testing.T) {
	root, site := tree(t, "home/.npmrc", "home/.config/pip/pip.conf")
	for files, want := range map[string][2]string{
		"":                                  {"copy", "copy"},
		"read: ['~']":                       {"copy", "copy"},
		"write: ['~']":                      {"copy", "real"},
		"deny: [~/.npmrc, '~/**/pip.conf']": {"refused", "refused"},
		"read: [~/.npmrc, ~/.config/pip/pip.conf]": {"copy", "real"},
		"read: [~/.npmrc], except: [~/.npmrc]":     {"real", "copy"},
		"read: ['~'], except: [~/.config/pip]":     {"copy", "real"},
	} {
		t.Run(files, func(t *testing.T) {
			p, _ := loadSettings(t, site, ViewOwn, files)
			wantShown(t, p, root+"/home", map[string]string{
				".npmrc": want[0], ".config/pip/pip.conf": want[1], ".netrc": "refused", ".config/gh/other": "refused",
			})
			if p.File(Write, root+"/home/.npmrc").Allowed {
				t.Error("~/.npmrc can be changed")
			}
		})
	}
}

func TestSettingsFollowLinksAndNames(t *testing.T) {
	root, site := tree(t, "home/.gitconfig -> dots/git", "home/dots/git", "home/.ssh/id", "home/hooks/", "home/notes",
		"home/.config/pip/pip.conf -> /home/.ssh/id", "ws/link -> /home/notes")
	write(t, root+"/home/dots/git", "[include]\npath = work\npath = ~/.git-credentials\npath = "+root+"/ws/more\n"+
		"[core]\nhooksPath = ~/hooks\nexcludesFile = ~/.ssh/id\nattributesFile = "+root+"/ws/link\n"+
		"[gpg \"ssh\"]\nallowedSignersFile = ~/.ssh/signers\n[init]\ntemplateDir = ~/\n")
	write(t, root+"/home/work", "[commit]\ntemplate = ~/message\n[include]\npath = work\n")
	write(t, root+"/ws/more", "[commit]\ntemplate = ~/notes\n")
	write(t, root+"/home/.npmrc", "cafile=~/ca.pem\n")
	p, warnings := loadSettings(t, site, ViewOwn, "")
	wantShown(t, p, root, map[string]string{
		"home/dots/git": "copy", "home/work": "copy", "home/message": "copy", "home/.ssh/signers": "copy",
		"home/ca.pem": "copy", "home/.config/gh/hosts.yml": "copy", "home/hooks/pre-commit": "real", "ws/more": "real",
		"home/.ssh/id": "refused", "home/.git-credentials": "refused", "home/notes": "refused",
	})
	if !strings.Contains(warnings, "more than git's own files") {
		t.Errorf("nothing is said of the templates: %q", warnings)
	}
}

func TestWithoutAViewOnlySettingsWithoutSecretsAreReadable(t *testing.T) {
	root, site := tree(t)
	write(t, root+"/home/.gitconfig", "[include]\npath = work\n")
	write(t, root+"/home/work", "[github]\ntoken = abcdefgh\n")
	write(t, root+"/home/.yarnrc", "registry \"https://r.test/\"\n")
	write(t, root+"/home/.npmrc", npmToken)
	write(t, root+"/home/.pip/pip.conf", "[global]\nindex-url = https://me:abcdefgh@r.test/\n")
	for _, files := range []string{"", "read: ['~']"} {
		p, warnings := loadSettings(t, site, ViewShared, files)
		wantRights(t, p, root+"/home", map[string]string{
			".gitconfig": "r", "work": "", ".yarnrc": "r", ".npmrc": "", ".pip/pip.conf": "",
		})
		for name, words := range map[string]string{
			".npmrc": "its tool asks the public registry", ".pip/pip.conf": "its tool asks the public registry",
			"work": "git stops: it seems to hold a secret in token",
		} {
			rule := p.File(Read, root+"/home/"+name).Rule
			if !strings.Contains(warnings, name+": this is not readable, so "+words) ||
				!strings.Contains(rule.Reason, words) || rule.Quiet {
				t.Errorf("%s: the start says %q, and the refusal %+v", name, warnings, rule)
			}
		}
	}
	p, _ := loadSettings(t, site, ViewShared, "write: ['~']")
	wantRights(t, p, root+"/home", map[string]string{".yarnrc": "r"})
}

func TestWithoutAViewNoFileIsReadableThatALoginWrites(t *testing.T) {
	written := []string{".npmrc", ".yarnrc.yml", ".config/pnpm/rc", ".config/pnpm/auth.ini", ".config/gh/hosts.yml"}
	root, site := tree(t, "home/.config/gh/config.yml")
	rights := map[string]string{".config/gh/config.yml": "r"}
	beforeAnyLogin, _ := loadSettings(t, site, ViewShared, "read: ['~']")
	for _, name := range written {
		write(t, root+"/home/"+name, "")
		rights[name] = ""
	}
	wantRights(t, beforeAnyLogin, root+"/home", rights)
	for _, files := range []string{"", "read: ['~']"} {
		p, warnings := loadSettings(t, site, ViewShared, files)
		wantRights(t, p, root+"/home", rights)
		if warnings != "" {
			t.Errorf("a workspace that needs none of them got the warnings %q", warnings)
		}
	}
	write(t, root+"/ws/package.json", "{}")
	p, warnings := loadSettings(t, site, ViewShared, "read: [~/.yarnrc.yml]")
	wantRights(t, p, root+"/home", map[string]string{".npmrc": "", ".yarnrc.yml": "r"})
	if !strings.Contains(warnings, "asks the public registry in place of any that it names: a login saves") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestWithoutAViewVariablesLeadToSnapshots(t *testing.T) {
	root, site := tree(t, "copies/")
	site.Copies = root + "/copies"
	write(t, root+"/home/.config/git/config", "[user]\nname = first\n")
	write(t, root+"/home/.gitconfig", "[include]\npath = plain\n[includeIf \"gitdir:./a/\"]\npath = work\n")
	write(t, root+"/home/plain", "[include]\npath = plain\n")
	write(t, root+"/home/work", "[github]\nuser = me\ntoken = abcdefgh\n")
	write(t, root+"/home/.npmrc", "registry=https://r.test/\n"+npmToken)
	write(t, root+"/home/.config/go/env", "GOPROXY=https://r.test/\n")
	p, warnings := loadSettings(t, site, ViewShared, "")
	texts := map[string]string{}
	for _, snapshot := range p.Snapshots {
		texts[snapshot.Path] = strings.ReplaceAll(string(snapshot.Text), root, "")
	}
	for name, want := range map[string]string{
		p.SetEnv["GIT_CONFIG_GLOBAL"]: "[user]\n\tname = first\n[include]\n\tpath = \"/home/plain\"\n" +
			"[includeif \"gitdir:/home/a/\"]\n\tpath = \"/copies/0-git\"\n",
		root + "/copies/0-git":            "[github]\n\tuser = me\n",
		p.SetEnv["npm_config_userconfig"]: "registry=https://r.test/\n",
	} {
		if texts[name] != want || !p.MayRead(name) {
			t.Errorf("%s is %q, want %q", name, texts[name], want)
		}
	}
	if warnings != "" || p.SetEnv["GOENV"] != "" {
		t.Errorf("got the warnings %q, and the variables %v", warnings, p.SetEnv)
	}
	wantRights(t, p, root+"/home", map[string]string{"plain": "r", "work": "", ".npmrc": ""})

	p, _ = loadSettings(t, site, ViewShared, "deny: [~/work, ~/.npmrc]")
	if len(p.Snapshots) > 0 {
		t.Errorf("denied files have the snapshots %q", p.Snapshots)
	}
}

func TestWithheldSettingsAreNamedWhereABuildMayMissThem(t *testing.T) {
	root, site := tree(t)
	write(t, root+"/home/.gradle/gradle.properties", "nexus=abc\n")
	if _, warnings := loadSettings(t, site, ViewOwn, ""); warnings != "" {
		t.Errorf("got the warnings %q", warnings)
	}
	write(t, root+"/ws/build.gradle.kts", "")
	if _, warnings := loadSettings(t, site, ViewOwn, ""); !strings.Contains(warnings, "without the values of nexus,") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestNoCopyLiesInAProject(t *testing.T) {
	root, site := tree(t, "home/.gitconfig -> /ws/git", "ws/git", "home/.npmrc -> /ws/npm", "ws/npm")
	write(t, root+"/ws/npm", npmToken)
	p, warnings := loadSettings(t, site, ViewOwn, "")
	wantShown(t, p, root, map[string]string{"ws/git": "real", "ws/npm": "refused"})
	if !strings.Contains(warnings, "files.except") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestAReloadKeepsTheSettings(t *testing.T) {
	root, site := tree(t, "home/.npmrc")
	site.View = ViewOwn
	first, err := Parse(request("version: 1\nextends: [base]"), nil)
	must(t, err)
	p, _ := loadSettings(t, site, ViewOwn, "")
	write(t, root+"/home/.gitconfig", "[include]\npath = later\n")
	next, err := Parse(request("version: 1\nextends: [base]\nfiles: {deny: [~/.yarnrc]}"), nil)
	must(t, err)
	rules, _, err := p.Reload(next, first.Digests(), site)
	must(t, err)
	after, err := Compile(rules)
	must(t, err)
	wantShown(t, after, root+"/home", map[string]string{".npmrc": "copy", ".yarnrc": "refused", "later": "refused"})
	if !slices.EqualFunc(p.Settings, after.Settings, func(a, b Setting) bool { return a.Name == b.Name }) {
		t.Errorf("the settings became %v", after.Settings)
	}
}
