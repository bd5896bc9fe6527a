//go:build e2e

package conformance

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const (
	npmSettings   = "registry=http://ok.test/\n//ok.test/:_authToken=HUSH-1234\n"
	mavenSettings = "<settings><servers><server><id>ok.test</id><password>HUSH-1234</password></server>" +
		"</servers></settings>"
	pipSettings = "[global]\nindex-url = http://me:HUSH-1234@ok.test/\n"
)

// showsCopy is a command that succeeds if a file has its settings, and not its secret.
func showsCopy(name string) string {
	return "grep -qs ok.test " + name + " && ! grep -qs HUSH " + name
}

func eventually(c *harness.Case, s *harness.Shell, command string) {
	c.Until(command, func() bool { return s.Succeeds("{ " + command + "; } >/dev/null 2>&1") })
}

func TestSettingsApplyWithoutTheirSecrets(t *testing.T) {
	harness.Halved(t)
	for name, uid := range map[string]int{"user": rig.UID, "root": 0} {
		t.Run(name, func(t *testing.T) {
			c := harness.NewAs(t, uid)
			c.Write("../dots/npm", npmSettings)
			c.Write("../dots/maven", mavenSettings)
			c.Write("../.config/pip/pip.conf", pipSettings)
			c.Write("../.config/gh/hosts.yml", "ok.test:\n  oauth_token: HUSH-1234\n")
			c.Write("../.gitconfig", "[include]\npath = dots/work\n"+
				"[core]\nhooksPath = ~/hooks\nexcludesFile = ~/ignored\n")
			c.Write("../dots/work", "[user]\nname = dev\nemail = dev@ok.test\n[github]\ntoken = HUSH-1234\n")
			c.Plain(`git init -q; cd; mkdir -p .m2 hooks; ln -s dots/npm .npmrc; ln -s ../dots/maven .m2/settings.xml
				echo '*.swp' >ignored; printf '#!/bin/sh\necho hooked >&2\n' >hooks/pre-commit; chmod +x hooks/*`)
			all := "for f in .npmrc .m2/settings.xml .config/pip/pip.conf .config/gh/hosts.yml dots/work; do " +
				showsCopy("~/$f") + " || exit; done"
			c.Allowed("", all+"; git check-ignore a.swp && git commit --allow-empty -m x 2>&1 | grep hooked",
				"--fail-on-denial")
			for _, e := range c.Events(audit.Lifecycle, audit.Info, "") {
				if uid != 0 && strings.Contains(e.Reason, "Reads pass through") {
					t.Errorf("reads are trapped: %s", e.Reason)
				}
			}
			c.Allowed("files: {read: ['~']}", all+"; ! grep -rs HUSH ~/.npmrc ~/dots ~/.config ~/.m2")
			c.Allowed("files: {read: [~/.npmrc], except: [~/.npmrc]}", "grep HUSH ~/.npmrc")
			c.Refused("files: {deny: [~/.npmrc]}", "cat ~/.npmrc")
			c.Refused("files: {write: ['~']}", "echo >>~/.npmrc || echo >~/.yarnrc || mv ~/dots ~/moved")
		})
	}
}

func TestSettingsAreFollowedWhenSavedOutside(t *testing.T) {
	harness.Halved(t)
	c := harness.New(t)
	c.Write("../.npmrc", "fund=false\n")
	c.Write("../.gitconfig", "")
	c.Plain("mkdir ~/.m2")
	s := c.Shell("")

	c.Write("../.npmrc", npmSettings)
	eventually(c, s, showsCopy("~/.npmrc"))
	c.Plain("sed -i 's/^registry/@own:&/' ~/.npmrc")
	eventually(c, s, "grep @own ~/.npmrc && "+showsCopy("~/.npmrc"))

	c.Write("../.config/pip/pip.conf", pipSettings)
	eventually(c, s, showsCopy("~/.config/pip/pip.conf"))
	c.Write("../dots/pip", pipSettings+"timeout = 9\n")
	c.Plain("ln -sf ~/dots/pip ~/.config/pip/pip.conf")
	eventually(c, s, "grep timeout ~/.config/pip/pip.conf && "+showsCopy("~/.config/pip/pip.conf"))

	c.Write("../.m2/settings.xml", mavenSettings)
	eventually(c, s, showsCopy("~/.m2/settings.xml"))
	c.Plain("rm ~/.m2/settings.xml")
	eventually(c, s, "test ! -e ~/.m2/settings.xml")

	c.Write("../work", "[user]\nname = Later\n[github]\ntoken = HUSH-1234\n[include]\npath = more\n")
	c.Plain("git init -q; git config --global 'includeIf.gitdir:/.path' work")
	c.Plain("git config --global include.path ~/.ssh/id")
	eventually(c, s, `test "$(git config user.name)" = Later && ! git config github.token && ! cat ~/work`)
	c.Write("../more", "[pull]\nrebase = true\n")
	eventually(c, s, "git config pull.rebase")
	c.Allowed("", "test ! -e ~/.m2/settings.xml")
}

func TestSettingsStaySecretWhileTheyAreSaved(t *testing.T) {
	harness.Halved(t)
	for _, policy := range []string{"", "files: {read: [~/.config/pip]}"} {
		c := harness.New(t)
		c.Write("../.config/pip/pip.conf", pipSettings)
		s := c.Shell(policy)
		s.Send("while [ ! -e stop ]; do cat ~/.config/pip/pip.conf; done >seen 2>&1; ! grep HUSH seen")
		c.Plain("for i in $(seq 60); do sed -i '' ~/.config/pip/pip.conf; done; touch stop")
		if !s.Succeeded() {
			t.Errorf("under %q, the real file was read", policy)
		}
		eventually(c, s, showsCopy("~/.config/pip/pip.conf"))
	}
}

func TestSettingsAreFollowedAfterAdoption(t *testing.T) {
	harness.Halved(t)
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	c.Write("../.npmrc", "fund=false\n")
	s := c.Shell("")
	d.Stop(syscall.SIGKILL)
	c.Plain("printf %s " + harness.Quote(npmSettings) + " >~/new; mv ~/new ~/.npmrc")
	if s.Succeeds("cat ~/.npmrc 2>/dev/null") {
		t.Error("the real file is readable while no daemon runs")
	}
	c.Must(d.Start())
	eventually(c, s, showsCopy("~/.npmrc"))
	c.Plain("git config --global user.name Later")
	eventually(c, s, "git config user.name")
	c.OK(c.Ctl("exec", c.Sandbox, "--", "sh", "-c", showsCopy("~/.npmrc")+" && git config user.name"))
}

func TestSettingsThatCannotBeCopiedAreExplained(t *testing.T) {
	harness.Halved(t)
	c := harness.New(t)
	c.Write("../.npmrc", npmSettings+strings.Repeat("#", 1<<20))
	got := c.Do(c.Confined("", "cat ~/.npmrc"))
	if !strings.Contains(got.Err, ".npmrc") || !strings.Contains(got.Err, "larger than") ||
		!strings.Contains(got.Out, ".invalid/") || strings.Contains(got.Out, "HUSH") {
		t.Errorf("got %q, and was told %q", got.Out, got.Err)
	}
}

func TestSettingsWithoutAView(t *testing.T) {
	harness.Halved(t)
	c := harness.New(t)
	c.Write("../.npmrc", npmSettings)
	c.Write("../.yarnrc", "registry \"http://ok.test/\"\n")
	c.Write("../.gitconfig", "[include]\npath = work\n")
	c.Write("../work", "[user]\nname = dev\n")
	c.Allowed("view: shared", `test -z "$GIT_CONFIG_GLOBAL" && git config user.name && cat ~/.yarnrc && `+
		showsCopy("$NPM_CONFIG_USERCONFIG"), "--fail-on-denial")
	if told := c.Refused("view: shared", "cat ~/.npmrc").Err; !strings.Contains(told, "a login saves its token there") {
		t.Errorf("the summary said %q", told)
	}
	if !c.AttachedShell("").Succeeds("git config user.name >/dev/null && ! grep -qs . ~/.npmrc") {
		t.Error("an attached tree has the wrong settings")
	}
	if why := c.Denied(audit.File, c.Home+"/.npmrc").Reason; !strings.Contains(why, "asks the public registry") {
		t.Errorf("the refusal said %q", why)
	}

	c.Write("../work", "[user]\nname = dev\n[url \"https://me:HUSH-1234@ok.test/\"]\ninsteadOf = own:\n")
	const leak = "{ git config --list; cat ~/work; } 2>&1 | grep -q HUSH"
	c.Refused("view: shared", leak)
	c.Allowed("view: shared", "git config user.name && git ls-remote --get-url own:a | grep ok.test/a",
		"--fail-on-denial")
	if c.AttachedShell("").Succeeds(leak) {
		t.Error("an attached tree reads git's secret")
	}
	if why := c.Denied(audit.File, c.Home+"/work").Reason; !strings.Contains(why, "move the secret out") {
		t.Errorf("the refusal said %q", why)
	}
}

func TestALoginOutsideStaysSecretWithoutAView(t *testing.T) {
	c := harness.New(t)
	c.Write("../.npmrc", "registry=http://ok.test/\n")
	started := c.Shell("view: shared")
	attached := c.AttachedShell("")
	c.Plain("echo //ok.test/:_authToken=HUSH-1234 >>~/.npmrc; grep -q HUSH ~/.npmrc")
	for _, s := range []*harness.Shell{started, attached} {
		if s.Succeeds("grep -qs HUSH ~/.npmrc") {
			t.Errorf("%s reads the token", s.Cmd)
		}
	}
	if !started.Succeeds(showsCopy("$NPM_CONFIG_USERCONFIG")) {
		t.Error("npm has lost its registry")
	}
}

func TestASecretThatIsSavedLaterIsRefusedWithoutAView(t *testing.T) {
	harness.Halved(t)
	c := harness.New(t)
	c.Write("../.gitconfig", "[user]\nname = dev\n")
	c.Write("../.pip/pip.conf", "[global]\ntimeout = 5\n")
	s := c.AttachedShell("")
	eventually(c, s, "git config user.name && cat ~/.pip/pip.conf")
	c.Plain("git config --global http.extraHeader HUSH-1234; printf %s " + harness.Quote(pipSettings) +
		" >~/.pip/pip.conf; mkdir -p ~/.config/git; cp ~/.gitconfig ~/.config/git/config")
	const leak = "grep -qs HUSH ~/.gitconfig ~/.pip/pip.conf ~/.config/git/config"
	c.Plain(leak)
	eventually(c, s, "! "+leak)
	explains := func(e audit.Event) bool { return strings.Contains(e.Reason, "now seems to hold a secret") }
	c.Until("a refusal that says why", func() bool { // one in the midst of the change may lack its rule
		return !s.Succeeds(leak) && slices.ContainsFunc(c.Events(audit.File, audit.Deny, "/.gitconfig"), explains)
	})
	c.OK(c.Ctl("reload", c.Sandbox, "--policy", c.Write("next.yaml", "version: 1\nfiles: {read: ['~']}")))
	if s.Succeeds(leak) {
		t.Error("a reload has lifted the refusal")
	}
	c.Plain("rm ~/.config/git/config; git config --global --unset http.extraHeader")
	eventually(c, s, "git config user.name && ! cat ~/.pip/pip.conf")
}

func TestASecretIsRefusedWhileItsFileIsStillOpen(t *testing.T) {
	harness.Halved(t)
	c := harness.New(t)
	name := c.Write("../.gitconfig", "[user]\nname = dev\n")
	s := c.Shell("view: shared\nfiles: {write: [/tmp, /var/tmp, /dev/shm]}") // so nothing else is hidden
	eventually(c, s, "git config user.name")
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	c.Must(err)
	defer file.Close()
	_, err = file.WriteString("token = HUSH-1234\n")
	c.Must(err)
	eventually(c, s, "! cat ~/.gitconfig")
	c.Plain("git config --global --unset user.token")
	eventually(c, s, "git config user.name")
}

func TestALaterSecretIsFoundInAReplacedFolderAndAfterAChangeOfRules(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	c.Write("../dotfiles/git/config", "[user]\nname = dev\n")
	c.Plain("ln -sf dotfiles/git/config ~/.gitconfig")
	s := c.AttachedShell("files: {read: ['~']}")
	c.Plain("cp -r ~/dotfiles ~/new; mv ~/dotfiles ~/old; mv ~/new ~/dotfiles")
	eventually(c, s, "git config user.name")
	c.Plain("git config --global github.token HUSH-1234")
	eventually(c, s, "! cat ~/.gitconfig")

	reload := func(files string) {
		c.OK(c.Ctl("reload", c.Sandbox, "--policy", c.Write("../next.yaml", "version: 1\nfiles: "+files)))
	}
	reload("{read: ['~'], deny: ['~/later']}")
	c.Plain("git config --file ~/later github.token HUSH-1234; git config --global --unset github.token; " +
		"git config --global --add include.path later")
	eventually(c, s, "cat ~/.gitconfig")
	reload("{read: ['~']}")
	eventually(c, s, "! cat ~/later")
}

func TestRealFilesInScratchAreFollowed(t *testing.T) {
	harness.Halved(t)
	c := harness.New(t)
	dir := strings.TrimSpace(c.Plain("mktemp -d -p /tmp"))
	t.Cleanup(func() { c.Plain("rm -r " + dir) })
	c.Plain("cd " + dir + "; echo old >file; echo x >other")
	s := c.Shell("files: {read: [" + dir + "/file, '" + dir + "/run-*/*.log']}\nsockets: {allow: [" + dir + "/socket]}")
	c.Plain("cd " + dir + "; sed -i s/old/new/ file; mkdir run-1; echo x >run-1/a.log")
	eventually(c, s, "grep new "+dir+"/file && cat "+dir+"/run-1/a.log && test ! -e "+dir+"/other")
	c.Plain("rm " + dir + "/file")
	eventually(c, s, "test ! -e "+dir+"/file")
	c.Plain("cd " + dir + "; mkdir file; echo inner >file/inner")
	eventually(c, s, "grep inner "+dir+"/file/inner")
	c.Plain("cd " + dir + "; rm -r file; echo again >file")
	eventually(c, s, "grep again "+dir+"/file")
	for range 2 {
		server := c.Command("python3", "-c", "import socket, sys\ns = socket.socket(socket.AF_UNIX)\n"+
			"s.bind(sys.argv[1]); s.listen(); s.accept()", dir+"/socket")
		c.Start(server)
		eventually(c, s, harness.Python("import socket; socket.socket(socket.AF_UNIX).connect('"+dir+"/socket')"))
		c.Wait(server)
		c.Plain("rm " + dir + "/socket")
	}
}
