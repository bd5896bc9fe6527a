//go:build e2e

package tools

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// author is named only in a file that git's settings include.
const author = "Dev Eloper"

// desk is a developer's: an account, a home folder with settings, a repository as the workspace, and a registry.
type desk struct {
	*harness.Case
	company  *certificates
	registry *registry
}

var accounts atomic.Int32

func newDesk(t *testing.T) *desk {
	t.Helper()
	t.Parallel()
	company, err := machine()
	if err != nil {
		t.Fatal(err)
	}
	c := harness.NewAs(t, rig.OtherUID+int(accounts.Add(1)))
	d := &desk{Case: c, company: company, registry: newRegistry(c, company.server)}
	// Java takes the home folder from the account, not from HOME.
	d.appendTo("/etc/passwd", fmt.Sprintf("dev%[1]d:x:%[1]d:%[1]d::%s:/bin/sh\n", d.UID, d.Home))
	d.appendTo("/etc/group", fmt.Sprintf("dev%[1]d:x:%[1]d:\n", d.UID))
	d.Env = []string{
		"HOME=" + d.Home, "LANG=C.UTF-8", "AGENTD_SOCKET=" + harness.Rig.Daemon.Socket,
		fmt.Sprintf("PATH=%[1]s/.npm-global/bin:%[2]s/node/bin:%[2]s/gradle/bin:%[3]s", d.Home, installed, systemPath),
	}
	d.writeAll(files{
		"../.bashrc":           "export EDITOR=vi\n",
		"../.gitconfig":        "[init]\n\tdefaultBranch = main\n[include]\n\tpath = ~/dotfiles/git-work\n",
		"../dotfiles/git-work": "[user]\n\tname = " + author + "\n\temail = dev@" + domain + "\n",
		"../certs/company.pem": company.authority,
		".gitignore":           "node_modules\ntarget\nbuild\n.gradle\n.venv\n",
	})
	d.Plain("git init -q")
	return d
}

const systemPath = "/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin"

func (d *desk) appendTo(path, line string) {
	d.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	d.Must(err)
	defer file.Close()
	_, err = file.WriteString(line)
	d.Must(err)
}

// writeAll makes files, relative to the workspace, with what fill puts into them.
func (d *desk) writeAll(all files) {
	d.Helper()
	for name, text := range all {
		d.Write(name, d.fill(text))
	}
}

// fill replaces the words that differ from desk to desk.
func (d *desk) fill(text string) string {
	return strings.NewReplacer(
		"@URL@", d.registry.url, "@HOST@", d.registry.host, "@ACCOUNT@", account, "@TOKEN@", d.registry.token,
		"@HOME@", d.Home,
	).Replace(text)
}

// outside runs a script unconfined. It must succeed.
func (d *desk) outside(script string) string {
	d.Helper()
	defer d.logTime("outside", time.Now())
	out := d.Plain(script)
	// Gradle's daemon, for one, still writes to the home folder after it was told to stop.
	d.Until("what the script started to end", d.isIdle)
	return out
}

// isIdle says whether no process has this home folder.
func (d *desk) isIdle() bool {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
	return !slices.ContainsFunc(environments, func(name string) bool {
		variables, _ := os.ReadFile(name) // it may have ended
		return slices.Contains(strings.Split(string(variables), "\x00"), "HOME="+d.Home)
	})
}

// inside runs a script under the default policy. It must succeed, and be refused nothing.
func (d *desk) inside(script string, flags ...string) string {
	d.Helper()
	if *unconfined {
		return d.outside(script)
	}
	defer d.logTime("inside", time.Now())
	r := d.Do(d.Confined("", script, append(flags, "--fail-on-denial")...))
	if r.Status != 0 {
		d.Fatalf("%q exited %d:\n%s%s\nThe registry was asked: %v\n%s", script, r.Status, r.Out, r.Err,
			d.registry.takeRequests(), d.Do(d.Ctl("events", "--sandbox", d.Sandbox, "--denied")).Out)
	}
	return r.Out
}

// online is the flag that lets a sandbox reach the registry.
func (d *desk) online() string { return "--allow-host=" + d.registry.host }

func (d *desk) logTime(where string, start time.Time) {
	d.Helper()
	d.Logf("%.1f s %s", time.Since(start).Seconds(), where)
}
