//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

var companyLogin = base64.StdEncoding.EncodeToString([]byte("dev:plain/words@work"))

// company is a proxy that wants a password, and through which alone its names can be reached: each leads to the site.
type company struct {
	mu    sync.Mutex
	asked []string
}

// startCompany sets the user's variables.
func startCompany(c *harness.Case) *company {
	p := &company{}
	server := httptest.NewServer(p)
	c.Cleanup(server.Close)
	url := "http://dev:plain%2Fwords%40work@" + server.Listener.Addr().String()
	c.Env = append(c.Env, "http_proxy="+url, "HTTPS_PROXY="+url)
	return p
}

func (p *company) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Proxy-Authorization") != "Basic "+companyLogin {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	p.mu.Lock()
	p.asked = append(p.asked, r.URL.Hostname())
	p.mu.Unlock()
	if r.Method != http.MethodConnect {
		(&httputil.ReverseProxy{Director: func(out *http.Request) { out.URL.Host = rig.Site }}).ServeHTTP(w, r)
		return
	}
	far, err := net.Dial("tcp", net.JoinHostPort(rig.Site, r.URL.Port()))
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, _, _ := http.NewResponseController(w).Hijack()
	defer near.Close()
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, near)
		far.Close()
	}()
	_, _ = io.Copy(near, far)
}

func (p *company) wasAsked(host string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Contains(p.asked, host)
}

// sendToProxy is Python that sends its arguments to the proxy, the first as urgent data if it is one byte.
const sendToProxy = `import os, socket, sys
s = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[-1])), 20)
try:
    for part in sys.argv[1:]:
        s.send(part.replace("|", "\r\n").encode(), socket.MSG_OOB if len(part) == 1 else 0)
    while s.recv(4096): pass
except OSError: pass`

func TestCompanyProxyKeepsItsPasswordAndTheRules(t *testing.T) {
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	p := startCompany(c)
	wantText(c, c.Plain("curl -sf http://plain.no.test https://plain.no.test"), "hellohello")
	shell := c.Shell(`network: {allow: [ok.test], ask: [asked.ok.test]}`)
	if !shell.Succeeds("curl -sf http://ok.test https://ok.test >got; env >>got") || !p.wasAsked("ok.test") {
		t.Fatal("an allowed host cannot be reached")
	}
	if got := c.Plain("cat got"); !strings.HasPrefix(got, "hellohello") || strings.Contains(got, "words") {
		t.Errorf("the sandbox has:\n%s", got)
	}

	const allowed = "GET http://ok.test/ HTTP/1.1|Host: ok.test||"
	for _, parts := range [][]string{
		{"CONNECT no.test:443 HTTP/1.1|Host: ok.test||"},
		{allowed + "GET http://no.test/ HTTP/1.1|Host: no.test||"},
		{"GET / HTTP/1.1|Host: no.test||"},
		{"x", "CONNECT no.test:443 HTTP/1.1||"},
		{"GET http://ok.test@no.test/ HTTP/1.1|Host: ok.test||"},
		{"PRI * HTTP/2.0||", "CONNECT no.test:443 HTTP/1.1||"},
	} {
		c.OK(c.Ctl(append([]string{"exec", c.Sandbox, "--", "python3", "-c", sendToProxy}, parts...)...))
		if p.wasAsked("no.test") {
			t.Fatalf("%q has passed", parts)
		}
	}
	wantText(c, c.Denied(audit.Net, "no.test:443").Detail, "through the proxy")

	// The rules that count are those in force, also under the next daemon.
	if shell.Succeeds("curl -sf https://asked.ok.test") {
		t.Error("a host that waits for a person can be reached")
	}
	c.OK(c.Ctl("approve", awaiting(c, "asked.ok.test")[0].ID))
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	if !shell.Succeeds("curl -sf https://asked.ok.test") || shell.Succeeds("curl -sf https://no.test") {
		t.Error("the rules do not hold after a restart")
	}
}

func TestCompanyProxyCarriesCredentialsAndRegistries(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	p := startCompany(c)
	registry := withRegistry(c, "https://packages.ok.test")
	credentialsPages()
	c.Env = append(c.Env, "ONE="+credentialsToken, "TWO=second-"+credentialsToken)
	const policy = `network: {allow: [packages.ok.test, two.ok.test]}
credentials:
  - {env: ONE, url_env: URL, host: one.ok.test, header: 'X-Key: {}'}
  - {env: TWO, host: two.ok.test, header: 'X-Key: {}'}`
	got := c.Allowed(policy, credentialsCurl+`-H "X-Key: $TWO" $URL/credentials/ https://two.ok.test/credentials/ `+
		registry+"/simple/a/")
	token := strings.ToUpper(credentialsToken)
	wantText(c, got, "one.ok.test /credentials/ ["+token, "two.ok.test /credentials/ [SECOND-"+token, "welcome")
	for _, host := range []string{"one.ok.test", "two.ok.test", "packages.ok.test"} {
		if !p.wasAsked(host) {
			t.Errorf("%s was not reached through the proxy", host)
		}
	}

	// A rule that denies the proxy holds, and so does a wrong password's refusal.
	r := c.Do(c.Confined("network: {allow: [ok.test], deny: [127.0.0.1]}", "env"))
	wantText(c, r.Err, "your proxy is not used")
	if strings.Contains(r.Out, "_proxy=") {
		t.Errorf("the sandbox has:\n%s", r.Out)
	}
	c.Env = append(c.Env, strings.Replace(c.Env[slices.IndexFunc(c.Env, isProxyVariable)], "dev:", "other:", 1))
	r = c.Do(c.Confined("", "curl -sf https://ok.test", "--allow-host", "ok.test"))
	wantText(c, r.Err+c.OK(c.Ctl("explain", c.Sandbox)), "could not send on 1 request", "name and password")

	// A password that makes no URL stays outside all the same.
	c.Env = append(c.Env, "HTTPS_PROXY=http://dev:a/b#words@127.0.0.1:1", "ftp_proxy=dev:words@127.0.0.1:1")
	r = c.Do(c.Confined("", "env"))
	if !strings.Contains(r.Err, "HTTPS_PROXY is not the URL") || strings.Contains(r.Out+r.Err, "words@") {
		t.Errorf("got %+v", r)
	}
}

func isProxyVariable(entry string) bool { return strings.HasPrefix(entry, "HTTPS_PROXY=") }
