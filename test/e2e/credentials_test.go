//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// credentialsToken has no shape that agentd would mask or drop by itself.
const credentialsToken = "plain-words-for-a-test"

const credentialsCurl = "curl -sSf -m 60 "

// credentialsPages tell what reached the host. The token is in capitals, which the proxy does not mask.
var credentialsPages = sync.OnceFunc(func() {
	mux := &harness.Rig.World.Mux
	mux.HandleFunc("/credentials/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, r.Method, r.Host, r.RequestURI,
			strings.ToUpper(fmt.Sprint(r.Header["X-Key"], r.Header["X_key"], r.Header["X-Http-Method-Override"])),
			len(body))
	})
	mux.HandleFunc("/credentials/echo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Echo", r.Header.Get("X-Key"))
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		fmt.Fprint(zipped, "echo ", r.Header.Get("X-Key"))
		zipped.Close()
	})
	mux.Handle("/credentials/moved", http.RedirectHandler("https://moved.ok.test/", http.StatusFound))
	mux.HandleFunc("/credentials/stream", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
})

// credentialsPolicy takes more keys for the entry.
func credentialsPolicy(c *harness.Case, host, more string) string {
	credentialsPages()
	c.Env = append(c.Env, "PLAIN="+credentialsToken)
	return fmt.Sprintf("credentials: [{env: PLAIN, url_env: URL, host: %s, header: 'X-Key: k {}', %s}]", host, more)
}

func credentialsURL(c *harness.Case) string {
	return strings.TrimSpace(c.OK(controlExec(c, "echo $URL")))
}

func credentialsRequests(c *harness.Case, verdict audit.Verdict, detail string) (count uint64) {
	for _, e := range c.Events(audit.Net, verdict, "") {
		if e.Op == audit.OpRequest && e.Detail == detail {
			count += e.Count
		}
	}
	return count
}

func TestCredentialServesItsSandboxAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	// A host across a link, so that both network layers have a say.
	host, err := harness.Rig.NewHost()
	c.Must(err)
	defer host.Close()
	c.Must(harness.Rig.World.ServeOn(host))
	c.SetAddresses("far.ok.test", host.IPv4)
	c.Env = append(c.Env, "COPY=also "+credentialsToken)
	shell := c.Shell(credentialsPolicy(c, "far.ok.test", "") + "\nenv: {keep: [PLAIN, COPY]}")
	pid, url := helperPID(c, harness.Rig.Daemon, "proxy"), credentialsURL(c)
	if !shell.Succeeds(credentialsCurl+"$URL/credentials/a >got; env >>got") ||
		shell.Succeeds(credentialsCurl+"https://far.ok.test/") {
		t.Fatal("the host must be reachable through the proxy, and only so")
	}
	for _, outside := range []string{
		proc.Path(pid, "environ"), proc.Path(pid, "mem"), proc.Path(shell.Process.Pid, "environ"),
	} {
		if shell.Succeeds(": <" + outside + " && head -c1 " + outside) {
			t.Errorf("%s can be read", outside)
		}
	}
	seen := c.Plain("cat got") + c.OK(controlExec(c, "env"))
	wantText(c, seen, "GET far.ok.test /credentials/a [K "+strings.ToUpper(credentialsToken)+"]",
		"PLAIN=agentd-placeholder")
	if strings.Contains(seen, credentialsToken) {
		t.Errorf("the value is inside:\n%s", seen)
	}
	status := attachStatus(pid)
	ids := status.IDs("Uid")
	if ids[0] == 0 || ids[0] == rig.UID || ids[1] != rig.UID || status.Number("CapPrm", 16) != 0 ||
		status.Int("NoNewPrivs") != 1 {
		t.Errorf("the proxy has privilege:\n%s", status)
	}

	stranger, neighbour := harness.NewAs(t, rig.OtherUID), harness.New(t)
	try := "curl -sS -m 60 " + url + "/credentials/stolen"
	for who, r := range map[string]harness.Result{
		"another user": stranger.Do(stranger.Command("sh", "-c", try)), "its owner": c.Do(c.Command("sh", "-c", try)),
		"another sandbox": neighbour.Do(neighbour.Confined("network: {allow: ['localhost:*']}", try)),
	} {
		if timedOut := r.Status == 28; r.Status == 0 || timedOut {
			t.Errorf("%s was not refused at once: %+v", who, r)
		}
	}
	wantText(c, neighbour.Denied(audit.Net, strings.TrimPrefix(url, "http://127.0.0.1")).Reason,
		"another sandbox's credentials")
	if harness.Rig.World.Requests("far.ok.test/credentials/stolen") != 0 ||
		credentialsRequests(c, audit.Deny, "from 127.0.0.1") != 2 {
		t.Errorf("the strangers got through, or were not recorded:\n%s", c.OK(c.Ctl("events", "--sandbox", c.Sandbox)))
	}
	c.OK(c.Ctl("kill", c.Sandbox))
	c.Until("the proxy's end", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestCredentialGoesOnlyWhereItMay(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Shell(credentialsPolicy(c, "ok.test", "methods: [GET, POST], paths: [/credentials]"))
	key := " [K " + strings.ToUpper(credentialsToken) + "] [] [] "
	stars := strings.Repeat("*", len(credentialsToken))
	for args, want := range map[string][]string{
		"-H 'Host: no.test' -H 'x-key: mine' -H 'X_Key: mine' -H 'Connection: X-Key' $URL/credentials/a?q=hush": {
			"GET ok.test /credentials/a?q=hush" + key,
		},
		"--request-target https://no.test/credentials/b $URL": {"GET ok.test /credentials/b" + key},
		"-H 'X-HTTP-Method-Override: DELETE' -d abc $URL/x/..//credentials/c": {
			"POST ok.test /credentials/c" + key + "3",
		},
		"--http2 $URL/credentials/d":         {"GET ok.test /credentials/d" + key},
		"--compressed $URL/credentials/echo": {"Echo: k " + stars, "echo k " + stars},
		"$URL/credentials/moved": {
			" 302 ", "Location: https://moved.ok.test/",
		},
		"-X DELETE $URL/credentials/e":                                       {" 403 ", "only be used with GET, POST"},
		"-X TRACE $URL/credentials/e":                                        {" 403 ", "never sent"},
		"-H 'Connection: upgrade' -H 'Upgrade: websocket' $URL/credentials/": {" 403 ", "protocols"},
		"$URL/credentials/%2e%2e/admin":                                      {" 403 ", "under /credentials"},
		"$URL/credentials/..%2fadmin":                                        {" 403 "},
	} {
		wantText(c, c.OK(controlExec(c, "curl -sSi -m 60 --path-as-is "+args)), want...)
	}
	// Java reaches IPv4 through IPv6 sockets.
	wantText(c, c.OK(controlExec(c, `head -c 3000000 /dev/zero | `+credentialsCurl+
		`--data-binary @- "http://[::ffff:127.0.0.1]:${URL##*:}/credentials/f"`)), key+"3000000")
	// The host never ends this answer.
	firstLine := harness.Python(`import os, urllib.request as u; ` +
		`print(u.urlopen(os.environ["URL"] + "/credentials/stream", timeout=60).readline())`)
	wantText(c, c.OK(controlExec(c, firstLine)), "data: first")
	log := c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--kind", "net", "--json"))
	if credentialsRequests(c, audit.Allow, "GET /credentials/a") != 1 ||
		credentialsRequests(c, audit.Deny, "DELETE /credentials/e") != 1 || strings.Contains(log, "hush") {
		t.Errorf("the events are:\n%s", log)
	}
	if harness.Rig.World.Hellos("moved.ok.test") != 0 {
		t.Error("the redirect was followed")
	}
	wantText(c, c.OK(c.Ctl("explain", c.Sandbox)), "only be used with GET, POST", "No change is suggested")

	// The site's certificate is not for this name.
	wantText(c, c.Allowed(credentialsPolicy(c, "unvouched.test", ""), "curl -sSi $URL/"), " 502 ", "certificate")
	if harness.Rig.World.Requests("unvouched.test/") != 0 {
		t.Error("a request went to a host that was not verified")
	}
}

func TestCredentialFromAFileOrACommand(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("token", "from-a-file\n")
	policy := credentialsPolicy(c, "ok.test", "file: ~/project/token")
	wantText(c, c.Allowed(policy, credentialsCurl+"$URL/credentials/"), "[K FROM-A-FILE]")
	c.Refused(policy, "cat token", "--audit-only")
	shell := c.Shell(policy)
	reload := func(policy string) harness.Result {
		return c.Do(c.Ctl("reload", c.Sandbox, "--policy", c.Write("../next.yaml", "version: 1\n"+policy)))
	}
	r := reload(policy + "\nfiles: {except: [./token]}")
	if r.Status != 0 || shell.Succeeds("cat token") || !shell.Succeeds(credentialsCurl+"$URL/") {
		t.Errorf("a reload must leave the credential as it is: %+v", r)
	}
	wantText(c, reload(strings.Replace(policy, "ok.test", "no.test", 1)).Err, "differs in credentials")

	c.Write("../mint", `test ! -e ~/broken; echo >>~/minted; echo "minted-$(wc -l <~/minted)-by-$(id -ru)"`)
	shell = c.Shell(credentialsPolicy(c, "ok.test", "command: [sh, -e, ~/mint], lifetime: 1s"))
	c.Until("a second token", func() bool {
		return shell.Succeeds(credentialsCurl + "$URL/credentials/ | grep MINTED-2-BY-1500")
	})
	c.Write("../broken", "")
	c.Until("the token's end", func() bool { return shell.Succeeds("curl -s $URL/ | grep 'could not be renewed'") })
}

func TestCredentialThatCannotHoldStopsTheStart(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("mint", "echo a")
	c.Write("../lines", credentialsToken+"\nmore\n")
	c.Write("../fails", "cat ~/lines ~/lines >&2; exit 3")
	c.Must(os.WriteFile(filepath.Join(c.Home, "roots"), []byte(credentialsToken), 0o600))
	fails := func(r harness.Result, why string) {
		t.Helper()
		if r.Status == 0 || r.Out != "" || !strings.Contains(r.Err, why) || strings.Contains(r.Err, credentialsToken) {
			t.Errorf("want %q: %+v", why, r)
		}
	}
	for more, why := range map[string]string{
		"file: ~/absent": "no such file", "file: ~/roots": "permission denied", "file: ~/lines": "not one line",
		"file: /dev/null":               "not a regular file",
		"command: [sh, ~/project/mint]": "could change", "command: [absent]": "no program",
		"command: [sh, ~/fails]": "exit status 3", "command: ['true']": "is empty",
		"command: [echo, ~/project/later]": "could change",
	} {
		fails(c.Do(c.Confined(credentialsPolicy(c, "ok.test", more), "echo ran")), why)
	}
	policy := credentialsPolicy(c, "ok.test", "")
	fails(c.Do(c.Confined(policy, "echo "+credentialsToken)), "the command line holds")
	fails(c.Attach(c.StartShell(c.Command("sh")).Process.Pid, policy), "attach cannot change")
	c.Env = append(c.Env, "PLAIN=")
	fails(c.Do(c.Confined(policy, "echo ran")), "is not set")

	// A profile's key is optional. One for a gateway stays outside too, unless nothing says where that is.
	const show = `echo "$ANTHROPIC_API_KEY|$ANTHROPIC_BASE_URL|"`
	wantText(c, c.Allowed("", show, "--profile", "claude"), "||")
	c.Env = append(c.Env, "ANTHROPIC_API_KEY=for-the-gateway", "ANTHROPIC_BASE_URL=https://gateway.test")
	wantText(c, c.Allowed("", show, "--profile", "claude"), "-ANTHROPIC_API_KEY|https://gateway.test|")
	c.Env = append(c.Env, "ANTHROPIC_BASE_URL=gateway")
	r := c.Do(c.Confined("", show, "--profile", "claude"))
	wantText(c, r.Out+r.Err, "|gateway|", "does not go through agentd's proxy")
	if strings.Contains(r.Out, "for-the-gateway") {
		t.Error("the key is inside")
	}
	wantText(c, attachOK(c, c.StartShell(c.Command("sh")).Process.Pid, "", "--profile", "claude"),
		"holds ANTHROPIC_API_KEY itself")
}

func TestCredentialOutlivesTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, 0)
	baseline := c.Write("../baseline.yaml", "version: 1\nnetwork: {deny: [no.test, "+rig.OtherSite+"]}")
	config := c.Write("../agentd.yaml", "baseline: "+baseline)
	c.Must(d.Start("--config", config))
	c.SetRecords("denied.ok.test", "denied.ok.test. 60 A "+rig.OtherSite)
	wantText(c, c.Do(c.Confined(credentialsPolicy(c, "no.test", ""), "true")).Err, "baseline:network.deny[no.test]")
	wantText(c, c.Allowed(credentialsPolicy(c, "denied.ok.test", ""), "curl -sSi $URL/"), " 403 ")
	wantText(c, c.Denied(audit.Net, "denied.ok.test").Rule, "baseline:")

	shell := c.Shell(credentialsPolicy(c, "ok.test", ""))
	d.Stop(syscall.SIGKILL)
	if !shell.Succeeds(credentialsCurl + "$URL/credentials/down $URL/credentials/down") {
		t.Fatal("the proxy does not work without the daemon")
	}
	time.Sleep(50 * time.Millisecond) // for the proxy to find that nobody takes the events
	c.Must(d.Start("--config", config))
	wantText(c, c.OK(controlExec(c, credentialsCurl+"$URL/credentials/up")), strings.ToUpper(credentialsToken))
	if n := credentialsRequests(c, audit.Allow, "GET /credentials/down"); n != 2 {
		t.Errorf("%d requests were recorded of the 2 made meanwhile", n)
	}
	c.Must(filepath.WalkDir(d.State, func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Name() == "bpf" {
			return fs.SkipDir
		} else if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(credentialsToken)) {
			t.Errorf("the value is in %s", name)
		}
		return nil
	}))
	pid := helperPID(c, d, "proxy")
	if status := attachStatus(pid); status.Number("CapPrm", 16) != 0 {
		t.Errorf("root's proxy has capabilities:\n%s", status)
	}
	c.Must(syscall.Kill(pid, syscall.SIGKILL))
	controlAwaitEnd(c)
	wantText(c, c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--kind", "sandbox", "--json")), "proxy died")
}

func TestCredentialsAndTheCallersEnvironment(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Shell("", "--profile", "claude")
	for _, key := range []string{"short", credentialsToken} {
		c.Env = append(c.Env, "ANTHROPIC_API_KEY="+key, "COPY="+credentialsToken)
		r := c.Do(controlExec(c, `echo "[$ANTHROPIC_API_KEY]"; env`))
		wantText(c, r.Out+r.Err, "[]", "ANTHROPIC_API_KEY is left out")
		if strings.Contains(r.Out, "="+key) {
			t.Errorf("exec has brought the key in:\n%s", r.Out)
		}
	}
	// A key that was let in is the sandbox's from the start.
	c.Shell("", "--profile", "claude", "--allow-env", "ANTHROPIC_API_KEY")
	wantText(c, c.OK(controlExec(c, "echo $ANTHROPIC_API_KEY")), credentialsToken)

	c = harness.New(t)
	c.Env = append(c.Env, "http_proxy=http://127.0.0.1:1", "NO_PROXY=corp.test")
	const script = credentialsCurl + `$URL/credentials/; echo "$no_proxy $NO_PROXY"`
	wantText(c, c.Allowed(credentialsPolicy(c, "ok.test", ""), script), "GET ok.test",
		"corp.test,127.0.0.1 corp.test,127.0.0.1")
}
