//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
)

// bareRunner has no agentd, like a hosted one. Its user is root, and so needs no sudo.
func bareRunner(t *testing.T) *harness.Case {
	c := harness.NewAs(t, 0)
	c.Env = slices.DeleteFunc(c.Env, func(entry string) bool { return strings.HasPrefix(entry, api.SocketVariable) })
	c.Env = append(c.Env, "PROGRAMS="+harness.Rig.Bin, strings.Replace(c.Env[0], harness.Rig.Bin+":", "", 1))
	if c.Do(c.Command("sh", "-c", "command -v agentctl")).Status == 0 {
		t.Skip("needs a machine where agentd is not installed")
	}
	return c
}

const showDaemon = `
- id: daemon
  run: |
    home=${AGENTD_SOCKET%/*}
    echo "daemon $(cat "$home/pid") in $home"
    agentctl run -- true`

func wantDaemonGone(c *harness.Case, j job) {
	c.Helper()
	match := regexp.MustCompile(`daemon (\d+) in (/\S+)`).FindStringSubmatch(j.output["daemon"])
	if match == nil {
		c.Fatal("no daemon was shown")
	}
	if _, err := os.Stat(match[2]); err == nil || !processEnded(match[1]) {
		c.Errorf("the %s outlasts the job", match[0])
	}
}

func TestActionStartsADaemonFromAPackage(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := bareRunner(t)
	c.Write("../deb/DEBIAN/control", "Package: agentd\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n")
	c.Plain(`install -D -t ~/deb/usr/bin "$PROGRAMS"/agentctl "$PROGRAMS"/agentd "$PROGRAMS"/agentd-*
		dpkg-deb -Znone --build ~/deb ~/agentd.deb`)
	agent := c.Write("../tools/gemini", "#!/bin/sh\necho at work\n")
	c.Plain("chmod +x " + agent + "; " + agent)
	c.Write("good.yaml", "baseline: baseline.yaml\nagents: [{command: "+agent+", unconfined: refuse}]\n")
	c.Write("baseline.yaml", "version: 1\nnetwork: {deny: [ok.test]}\n")
	c.Write("bad.yaml", "misspelt: 1\n")
	with := "package: " + c.Home + "/agentd.deb, config: "
	j := runJob(c, `
- run: echo ~/tools >>"$GITHUB_PATH"
- {id: no-package, uses: ./agentd, continue-on-error: true, with: {package: good.yaml}}
- {id: bad-config, uses: ./agentd, continue-on-error: true, with: {`+with+`bad.yaml}}
- {id: setup, uses: ./agentd, with: {`+with+`good.yaml}}
- run: gemini | grep 'at work'; ! ~/tools/gemini
- run: curl -sS http://ok.test/
- {uses: ./agentd, with: {`+with+`good.yaml, allow-hosts: ok.test, run: "! curl -sS http://ok.test/"}}
- {id: other-config, uses: ./agentd, continue-on-error: true, with: {`+with+`bad.yaml}}`+showDaemon)
	for id, says := range map[string]string{
		"no-package": "is no .deb", "bad-config": "misspelt", "other-config": "an earlier step has started the daemon",
	} {
		if j.result[id] != "failure" || !strings.Contains(j.output[id], says) {
			t.Errorf("%s: %s, and it said:\n%s", id, j.result[id], j.output[id])
		}
		delete(j.result, id)
	}
	j.wantSuccess(c)
	wantText(c, j.output["post setup"], "3 sandboxes", "baseline:network.deny[ok.test]")
	wantDaemonGone(c, j)
}

// A real build takes minutes, so this Makefile only asks Go what it would do, and copies the programs.
func TestActionBuildsWithSettingsOfItsOwn(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := bareRunner(t)
	c.Must(os.Chmod(c.Write("agentd/scripts/deps", "#!/bin/sh\n"), 0o755))
	c.Write("agentd/Makefile", "build:\n\t@echo building with $$(go env GOTOOLCHAIN GOOS)\n\tln -s $(PROGRAMS) bin\n")
	c.Env = append(c.Env, "GOTOOLCHAIN=local", "GOOS=windows")
	j := runJob(c, `- {id: script, uses: ./agentd, with: {run: 'echo "running with $GOTOOLCHAIN $GOOS"'}}`+showDaemon)
	j.wantSuccess(c)
	wantText(c, j.output["script"], "building with auto linux", "running with local windows")
	wantDaemonGone(c, j)
}
