//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// setVariables sets variables in which ~ is the home folder.
func setVariables(c *harness.Case, variables ...string) {
	for _, variable := range variables {
		c.Env = append(c.Env, strings.ReplaceAll(variable, "~", c.Home))
	}
}

func wantReadsUntrapped(t *testing.T, c *harness.Case) {
	t.Helper()
	for _, e := range c.Events(audit.Lifecycle, audit.Info, "") {
		if strings.Contains(e.Reason, "Reads pass through") {
			t.Errorf("reads are trapped: %s", e.Reason)
		}
	}
}

func TestProgramsInTheHomeFolderRun(t *testing.T) {
	c := harness.New(t)
	c.Plain(`cd; mkdir -p .npm-global/bin .npm-global/lib/node_modules/x bin Documents
		cd .npm-global; echo 'echo packaged' >lib/node_modules/x/more
		printf '#!/bin/sh\n. "$(dirname "$(realpath "$0")")/more"\n' >lib/node_modules/x/cli
		chmod +x lib/node_modules/x/cli; ln -s ../lib/node_modules/x/cli bin/packaged
		cd; cp /bin/echo Documents/loose; ln -s ../Documents/loose bin; echo secret | tee Documents/diary notes
		python3 -m venv --without-pip env; echo 'print("installed")' >"$(echo env/lib/*/site-packages)/own.py"`)
	setVariables(c, "PATH=~:~/bin:~/.npm-global/bin:~/env/bin:~/Documents:/tmp:/usr/bin:/bin")
	got := c.Allowed("", "packaged; loose loose; python3 -Bm own", "--fail-on-denial")
	if got != "packaged\nloose\ninstalled\n" {
		t.Errorf("the programs printed %q", got)
	}
	wantReadsUntrapped(t, c)
	for _, script := range []string{"cat ~/notes", "cat ~/Documents/diary", "touch ~/.npm-global/bin/new"} {
		c.Refused("", script)
	}
}

func TestPlantedLinksLeadNoLaterSandboxAnywhere(t *testing.T) {
	c := harness.New(t)
	c.Plain("mkdir -p ~/private ~/.cache/pip; cp /bin/true ~/private/program")
	setVariables(c, "PATH="+c.Workspace+"/bin:"+c.Workspace+"/tools:/usr/bin:/bin")
	c.Allowed("", "mkdir bin; ln -s ~/private/program bin; ln -s ~/private tools")
	c.Do(c.Confined("view: shared", "rmdir ~/.cache/pip && ln -s ~/private ~/.cache/pip"))
	c.Refused("", "cat ~/private/program")
	c.Refused("view: shared", "cat ~/private/program")
}

func TestBuiltInRulesFollowVariables(t *testing.T) {
	c := harness.New(t)
	c.Plain(`cd; mkdir -p c/pip c/browser rust/registry keys
		echo warm | tee c/pip/a rust/registry/a; echo secret | tee c/browser/cookies rust/credentials.toml keys/a`)
	setVariables(c, "XDG_CACHE_HOME=~/c", "CARGO_HOME=~/rust", "GNUPGHOME=~/keys")
	c.Allowed("", "cat ~/c/pip/a ~/rust/registry/a; echo mine | tee ~/c/pip/a ~/c/new ~/rust/new", "--fail-on-denial")
	wantReadsUntrapped(t, c)
	c.Plain("grep warm ~/c/pip/a; test ! -e ~/c/new; test ! -e ~/.cache; test ! -e ~/.cargo")
	c.Allowed("", "test ! -e ~/c/browser; test ! -e ~/rust/credentials.toml")
	c.Refused("", "cat ~/keys/a", "--allow-read", c.Home)
	c.Refused("", "cat ~/rust/credentials.toml", "--allow-read", c.Home)
}
