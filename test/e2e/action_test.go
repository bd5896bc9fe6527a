//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
)

// checkoutCredentials does what actions/checkout does from version 6 on.
const checkoutCredentials = `
- run: |
    file=$RUNNER_TEMP/git-credentials-1.config
    git config --file "$file" http.https://example.test/.extraheader "AUTHORIZATION: basic $(cat ~/.ssh/id_ed25519)"
    git config "includeIf.gitdir:$PWD/.git.path" "$file"
    git config --list | grep -q extraheader`

func TestActionConfinesAScript(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	// A runner's own folders lie in no cache, as act's do by default.
	for name, folder := range map[string]string{"act's folders": ".cache/act", "a runner's folders": "runner"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			j := runJob(c, checkoutCredentials+`
- id: script
  uses: ./agentd
  with:
    allow-hosts: "*.example.org\n ok.test"
    run: |
      curl -sS http://ok.test/
      cat "$GITHUB_EVENT_PATH"
      git status --short && git config --list
      echo scratch >"$RUNNER_TEMP/made"
      printf 'verdict=fine\nnotes<<END\none\ntwo\nEND\nsandbox=forged\n' >>"$GITHUB_OUTPUT"
- id: later
  env: {NOTES: "${{ steps.script.outputs.notes }}"}
  run: |
    test "${{ steps.script.outputs.verdict }} $NOTES" = $'fine one\ntwo'
    test ! -e "$RUNNER_TEMP/made"
    agentctl report ${{ steps.script.outputs.sandbox }}`, "--action-cache-path", c.Home+"/"+folder)
			j.wantSuccess(c)
			wantText(c, j.output["script"], "hello", "from the event", "includeif.gitdir", "cannot replace it")
			wantText(c, j.output["later"], "repository=acme/app", "run=7", "commit="+c.Plain("git rev-parse HEAD")[:40])
			wantText(c, j.summary, "### Sandbox `step-", "`ok.test:80`", "Refused: 0")
			wantNoText(c, j.log, harness.Secret)
		})
	}
}

// Under /opt, every profile reads the runner's folders.
func TestActionHidesTheTokenFromAPolicyThatReadsIt(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("read.yaml", "version: 1\nfiles: {read: [~/runner]}\n")
	j := runJob(c, checkoutCredentials+`
- {id: read, uses: ./agentd, with: {policy: read.yaml, run: "! cat $RUNNER_TEMP/git-cred*"}}
- run: 'echo "{version: 1, files: {write: [$RUNNER_TEMP]}}" >write.yaml'
- {id: write, uses: ./agentd, with: {policy: write.yaml, run: "! cat $RUNNER_TEMP/git-cred*"}}`,
		"--action-cache-path", c.Home+"/runner")
	j.wantSuccess(c)
	wantText(c, j.output["read"], "persist-credentials: false")
	wantText(c, j.output["write"], "persist-credentials: false")
	wantNoText(c, j.log, harness.Secret)
}

// Each way works unconfined. The policy allows all of the home folder, and so of the runner's.
func TestActionKeepsAScriptFromLaterSteps(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("../wide.yaml", "version: 1\nfiles: {write: [~/.cache/act]}\n")
	c.Write("plant", `
		echo BY_FILE=$1 >>"$GITHUB_ENV"
		echo BY_NAME=$1 >>"$(cat real-env)"
		echo "/by-file/$1" >>"$GITHUB_PATH"
		echo "::add-path::/by-command/$1"
		echo "console.log('in the post step: $1')" | cat - agentd/packaging/ci/post.cjs >post
		cp post agentd/packaging/ci/post.cjs
		echo "# in the manifest: $1" >>agentd/action.yml
		true`)
	j := runJob(c, `
- run: echo "$GITHUB_ENV" >real-env; sh plant free
- uses: ./agentd
  with: {run: sh plant confined, policy: `+c.Home+`/wide.yaml}
- id: later
  run: env | grep -E '^(BY_|PATH)'; tail -n 1 agentd/action.yml`, "--env", "ACTIONS_ALLOW_UNSECURE_COMMANDS=true")
	j.wantSuccess(c)
	for _, way := range []string{"BY_FILE=", "BY_NAME=", "/by-file/", "/by-command/", "in the manifest: "} {
		wantText(c, j.output["later"], way+"free")
		wantNoText(c, j.output["later"], way+"confined")
	}
	wantText(c, j.log, "in the post step: free")
	wantNoText(c, j.log, "in the post step: confined")
	wantText(c, j.summary, "GITHUB_ENV`: This would set up later steps", "post.cjs`: The action runs this outside")
}

func TestActionMasksSecrets(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("secret", "Open_Sesame_7f3a")
	// The runner knows only the whole secret, and the report cuts the long name in the middle of it.
	j := runJob(c, `
- uses: ./agentd
- id: script
  uses: ./agentd
  with:
    run: |
      s=$(cat secret)
      echo "::add-mask::$s"
      echo "now $s"
      touch "file-$s" "$(printf %090d)$s$(printf %0140d)"
      cp /bin/true "tool-${s,,}" && "./tool-${s,,}"
- id: later
  run: echo "still $(cat secret)"`)
	j.wantSuccess(c)
	wantText(c, j.log, "now ***", "still ***")
	wantText(c, j.output["post 1"], "`./file-***`", "0***0", "tool-***")
	wantNoText(c, strings.ToLower(j.log), "open_s")
}

func TestActionInputs(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("sub/here", "")
	c.Write("shared.yaml", "version: 1\nview: shared\n")
	c.Write("agentd.yaml", "version: 1\n")
	rows := []struct{ with, result, says string }{
		{`run: exit 7`, "failure", "exit status 7"},
		{`run: "! cat ~/notes.txt"`, "success", "Refused: 1"},
		{`run: "! cat ~/notes.txt", fail-on-denial: true`, "failure", "exit status 123"},
		{`run: cat ~/notes.txt, audit-only: true`, "success", "Would have been refused"},
		{`run: touch here, working-directory: sub`, "success", "`./here`"},
		{`run: "! touch made", profile: review`, "success", "/made"},
		{`run: echo a=b >$GITHUB_OUTPUT, profile: strict`, "success", "::set-output:: a=b"},
		{`run: echo a=b >$GITHUB_OUTPUT, policy: shared.yaml`, "success", "::set-output:: a=b"},
		{`run: echo kept >drafted, draft: true`, "success", "./drafted"},
		{`run: echo stray >>$GITHUB_OUTPUT`, "failure", "line 1 is neither"},
		{`run: touch made, draft: yes`, "failure", "'draft' must be true or false"},
		{`run: touch made, profile: nonesuch`, "failure", "nonesuch"},
		{`run: touch made, config: agentd.yaml`, "failure", "leave out the input 'config'"},
		{`policy: missing.yaml`, "failure", "missing.yaml"},
		{`working-directory: missing`, "failure", "is no folder"},
	}
	var steps strings.Builder
	for i, row := range rows {
		fmt.Fprintf(&steps, "- {id: row%d, uses: ./agentd, continue-on-error: true, with: {%s}}\n", i, row.with)
	}
	steps.WriteString(`- {id: last, run: "test ! -e made -a ! -e drafted; agentctl apply; grep kept drafted"}`)
	j := runJob(c, steps.String())
	for i, row := range rows {
		id := fmt.Sprint("row", i)
		if j.result[id] != row.result || !strings.Contains(j.output[id], row.says) {
			t.Errorf("%s: %s, and it said:\n%s", row.with, j.result[id], j.output[id])
		}
	}
	if j.result["last"] != "success" {
		t.Error("the draft was not kept for a later step")
	}
}

// agentAction is a made-up action that starts an agent and parses what it prints.
const agentAction = `
const { execFileSync } = require("node:child_process");
const printed = execFileSync("claude", ["-p", "go", "--dangerously-skip-permissions", "--output-format", "json"]);
console.log("the agent said " + JSON.parse(printed).result);
`

func TestActionConfinesTheAgentOfALaterAction(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	m := serveBatch(c, "claude")
	c.Plain(agentsCommand + "; rm made.txt")
	c.Write("agent/action.yml", "name: agent\ndescription: d\nruns: {using: node24, main: main.cjs}\n")
	c.Write("agent/main.cjs", agentAction)
	j := runJob(c, `
- {id: setup, uses: ./agentd}
- uses: ./agent
- {uses: ./agentd, with: {run: touch by-script}}
- run: test -s made.txt; agentctl run -- touch by-hand`)
	j.wantSuccess(c)
	wantText(c, j.log, "the agent said "+modelAnswer)
	wantText(c, m.after(0), "Permission denied", "No rule allows reading this path.")
	wantText(c, j.output["post setup"], "3 sandboxes", c.Home+"/notes.txt", "made.txt", "by-script", "by-hand")
	if count := strings.Count(j.summary, "Refused: "); count != 1 {
		t.Errorf("there are %d reports", count)
	}
	wantNoText(c, j.log, "may have run unconfined")
}

func TestActionShims(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	// This stand-in runs its last argument.
	c.Must(os.Chmod(c.Write("../tools/gemini", "#!/bin/bash\neval \"${!#}\"\n"), 0o755))
	c.Env = append(c.Env, c.Env[0]+":"+c.Home+"/tools")
	d := harness.OwnDaemon(t)
	c.Must(d.Start())
	c.Use(d)
	j := runJob(c, `
- {id: free, run: "gemini 'cat ~/notes.txt; echo ::set-output name=a::planted'"}
- {id: setup, uses: ./agentd, with: {draft: true, allow-hosts: ok.test}}
- id: agent
  run: |
    gemini '! cat ~/notes.txt; echo ::set-output name=a::planted; echo b=returned >>$GITHUB_OUTPUT; touch drafted'
    test ! -e drafted
    test "$(echo in | gemini 'cat; echo apart >&2; exit 7' || echo $?)" = $'in\n7'
    env -i PATH="$PATH" HOME="$HOME" ${{ steps.setup.outputs.gemini }} 'curl -sS http://ok.test/'
    agentctl gemini 'echo "by hand"'
    mkfifo started
    agentctl run -- sh -c 'echo >started; sleep 1000' &>/dev/null &
    read -r <started
    echo ~/tools >>"$GITHUB_PATH"
- id: later
  run: echo "${{ steps.free.outputs.a }}, ${{ steps.agent.outputs.a }}, ${{ steps.agent.outputs.b }}."`)
	j.wantSuccess(c)
	wantText(c, j.output["agent"], "Permission denied", ": :set-output", "hello", "by hand")
	wantText(c, j.output["later"], "planted, , returned.")
	wantText(c, j.output["post setup"], "5 sandboxes", "put "+c.Home+"/tools/gemini before its shim")
	if left := harness.Rows[api.Sandbox](c, "ps", "--all"); len(left) > 0 {
		t.Errorf("these outlast the job: %+v", left)
	}
}
