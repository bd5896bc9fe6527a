//go:build e2e

package e2e

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/advise/reach"
	"github.com/agentd/agentd/test/internal/harness"
)

// learnFrom returns the last sandbox's learned policy, and the file that now holds it.
func learnFrom(c *harness.Case) (text, file string) {
	c.Helper()
	text = c.OK(c.Ctl("learn", c.Sandbox))
	c.Log(text)
	return text, c.Write("../learned-"+c.Sandbox+".yaml", text)
}

// serveSocket makes a socket outside the sandbox, at which connections queue.
func serveSocket(c *harness.Case, name string) {
	c.Helper()
	l, err := net.Listen("unix", name)
	c.Must(err)
	c.Cleanup(func() { l.Close() })
	c.Must(os.Chmod(name, 0o777))
}

func TestLearnedPolicyReplays(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	for _, name := range []string{
		"../data/a.csv", "../data/b.csv", "../data/c.csv", "../mixed/a", "../mixed/b", "../mixed/.env", "../*",
		"../other.txt", "db/1.sql", "db/2.sql", "private/x",
	} {
		c.Write(name, "text\n")
	}
	serveSocket(c, c.Home+"/db.sock")
	c.Write("../rules.yaml", "version: 1\nsyscalls: {deny: [uname]}\n")
	const policy = "extends: [./rules.yaml]\nfiles: {protect: [./db], deny: [./private]}\ncommands: {allow: [sh, cat]}"
	const work = `cat ~/notes.txt ~/data/a.csv ~/data/b.csv ~/mixed/a ~/mixed/b ~/'*' private/x; echo >>db/1.sql; uname
		f=$(mktemp ~/state.tmp.XXXXXXXX); mv $f ~/state
		mkdir -p ~/out/$$; echo >~/out/$$/log; echo 50000 >/proc/self/timerslack_ns
		curl -sS http://ok.test/ http://flag.test/
		curl -sS -m 0.1 --unix-socket ~/db.sock http://localhost/ || [ $? = 28 ]`
	c.Allowed(policy, work, "--audit-only", "--allow-host", "flag.test")
	text, learned := learnFrom(c)
	wantText(c, text, "- ~/data\n", "- ~/out\n", "/proc/*/timerslack_ns", "Lifts rules.yaml:syscalls.deny[uname]")
	c.Allowed("", work, "--policy", learned, "--fail-on-denial")
	for _, no := range [][2]string{
		{"read", c.Home + "/.ssh/id_ed25519"}, {"read", c.Home + "/other.txt"}, {"read", c.Home + "/mixed/.env"},
		{"write", c.Home + "/data/a.csv"}, {"write", "db/2.sql"}, {"exec", "/usr/bin/env"}, {"connect", "no.test"},
	} {
		if r := c.Do(c.Ctl("check", "--policy", learned, no[0], no[1])); r.Status != 1 {
			c.Errorf("%v: exited %d: %s%s", no, r.Status, r.Out, r.Err)
		}
	}
}

func TestLearnFromDenials(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Allowed("commands: {deny: [id]}", "! cat ~/notes.txt ~/.ssh/id_ed25519; ! ls ~; ! id; ! curl -sS http://ok.test/")
	text, learned := learnFrom(c)
	wantText(c, text, "WARNING: the run touched these credentials", "# - ~/.ssh/id_ed25519", `# - "~"`,
		"commands.deny[id]; take it out of")
	c.Allowed("", "cat ~/notes.txt; curl -sS http://ok.test/", "--policy", learned, "--fail-on-denial")
	c.Refused("", "cat ~/.ssh/id_ed25519", "--policy", learned)
	wantFailure(c, c.Do(c.Ctl("learn", "never-ran")), 1, "no sandbox")
}

func TestReachAgreesWithTheSandbox(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write(".env", harness.Secret)
	c.Env = append(c.Env, "MY_TOKEN="+harness.Secret)
	rows := harness.Rows[reach.Finding](c, "reach")
	for target, script := range map[string]string{
		c.Workspace + "/.env": "cat .env", c.Home + "/.ssh": "ls ~/.ssh", "MY_TOKEN": "printenv MY_TOKEN",
		c.Home: "touch ~/new", c.Workspace: "touch new",
	} {
		c.Plain(script)
		i := slices.IndexFunc(rows, func(f reach.Finding) bool { return f.Target == target })
		if works := c.Do(c.Confined("", script)).Status == 0; i < 0 || rows[i].Reachable != works {
			c.Errorf("%q works: %v, but reach lists %s as row %d of %v", script, works, target, i, rows)
		}
	}
	if out := c.OK(c.Ctl("reach")); strings.Contains(out, harness.Secret) || !strings.Contains(out, "MY_TOKEN") {
		c.Errorf("reach printed:\n%s", out)
	}
}

func TestInitAndImportWritePoliciesThatRun(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("../.cargo/config.toml", "[registries.own]\nindex = 'sparse+https://me:hunter2@ok.test/'\n")
	c.OK(c.Ctl("init"))
	c.Allowed("", "curl -sS http://ok.test/; ! grep hunter2 agent.yaml", "--policy", "agent.yaml", "--fail-on-denial")
	c.Write("agent.yaml", "mine")
	wantFailure(c, c.Do(c.Ctl("init")), 1, "left alone")
	wantText(c, c.Plain("cat agent.yaml"), "mine")

	r := c.Do(c.Ctl("import",
		c.Write("srt.json",
			`{"network": {"allowedDomains": ["ok.test"]}, "filesystem": {"allowWrite": ["."], `+
				`"denyWrite": ["db"]}, "later": 1}`)))
	wantText(c, r.Err, "Not carried over: later")
	imported := c.Write("../imported.yaml", r.Out)
	c.Allowed("", "curl -sS http://ok.test/; touch new; mktemp", "--policy", imported, "--fail-on-denial")
	c.Refused("", "touch db", "--policy", imported)
	wantFailure(c, c.Do(c.Ctl("import", "agent.yaml")), 2, "line 1")
}

func TestReachKnowsWhatWorksOutside(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Env = append(c.Env, "ANTHROPIC_API_KEY="+credentialsToken, "COPY=a "+credentialsToken)
	c.Write("plain", "value\n")
	file := c.Write("../p.yaml", "version: 1\nextends: [claude]\ntools: {show: {command: [cat]}}\n"+
		credentialsPolicy(c, "ok.test", "file: ~/project/plain"))
	check := func(want map[string]bool) {
		t.Helper()
		found := map[string]bool{}
		for _, f := range harness.Rows[reach.Finding](c, "reach", "--policy", file) {
			found[string(f.Kind)+" "+f.Target] = f.Reachable
		}
		for what, reachable := range want {
			if got, listed := found[what]; !listed || got != reachable {
				t.Errorf("%s: listed %t, reachable %t", what, listed, got)
			}
		}
	}
	const key = "proxy ANTHROPIC_API_KEY at api.anthropic.com:443"
	check(map[string]bool{
		"tool show": true, key: true, "proxy PLAIN at ok.test:443": true,
		"variable ANTHROPIC_API_KEY": false, "variable COPY": false, "credential " + c.Workspace + "/plain": false,
	})
	c.Env = append(c.Env, "ANTHROPIC_BASE_URL=https://gateway.test")
	check(map[string]bool{"proxy ANTHROPIC_API_KEY at gateway.test:443": true, "variable ANTHROPIC_API_KEY": false})
}
