//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const registryCurl = "curl -sS -m 60 "

var registryLogin = base64.StdEncoding.EncodeToString([]byte("dev:" + credentialsToken))

// registryPage tells which login reached it.
func registryPage(w http.ResponseWriter, r *http.Request) {
	switch login := r.Header.Get("Authorization"); {
	case login == "":
		http.Error(w, "anonymous", http.StatusUnauthorized)
	case login != "Basic "+registryLogin:
		fmt.Fprint(w, "as ", login)
	case strings.HasSuffix(r.URL.Path, "/echo"):
		fmt.Fprint(w, login)
	case strings.HasSuffix(r.URL.Path, "/moved"):
		http.Redirect(w, r, "https://files.ok.test/registry/team/file", http.StatusFound)
	default:
		w.Header().Set("Set-Cookie", "session=1")
		fmt.Fprint(w, "welcome")
	}
}

var registryPages = sync.OnceFunc(func() { harness.Rig.World.Mux.HandleFunc("/registry/", registryPage) })

// withRegistry gives the user a registry at an origin, and returns its URL.
func withRegistry(c *harness.Case, origin string) string {
	registryPages()
	_, host, _ := strings.Cut(origin, "://")
	c.Write("../.netrc", "machine "+host+" login dev password "+credentialsToken+"\n")
	c.Env = append(c.Env, "PIP_INDEX_URL="+origin+"/registry/team/simple/")
	return origin + "/registry/team"
}

func wantAnswers(c *harness.Case, answers map[string]string) {
	c.Helper()
	for arguments, want := range answers {
		if r := c.Do(controlExec(c, registryCurl+arguments)); !strings.Contains(r.Out, want) {
			c.Errorf("curl %s: got %+v, want %q", arguments, r, want)
		}
	}
}

func TestRegistryTokenOnlyFetchesFromItsRegistry(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for _, scheme := range []string{"https", "http"} {
		c := harness.New(t)
		url := withRegistry(c, scheme+"://packages.ok.test")
		c.Write("../.npmrc", "registry="+url+"/\n_auth="+registryLogin+"\n")
		wantText(c, c.Plain(registryCurl+"-n -X PUT "+url+"/a"), "welcome")
		c.Shell("", "--allow-host", "packages.ok.test", "--allow-host", "files.ok.test")
		wantAnswers(c, map[string]string{
			url + "/a":                "welcome",
			"--http1.1 " + url + "/b": "welcome",
			"-d {} " + url + "/-/npm/v1/security/advisories/bulk": "welcome",
			url + "/projects/1/variables":                         "anonymous",
			"-u dev:" + settings.Placeholder + " " + url + "/b":   "welcome",
			"-H 'Authorization: Bearer mine' " + url + "/b":       "as Bearer mine",
			url + "/echo": "Basic ****",
			"-w '<%header{set-cookie}>' " + url + "/b":                 "welcome<>",
			"-L " + url + "/moved":                                     "anonymous",
			url + "mate/a":                                             "anonymous",
			url + "/-/npm/v1/tokens":                                   "anonymous",
			"-X PUT " + url + "/a":                                     "anonymous",
			"-X PUT -u dev:" + settings.Placeholder + " " + url + "/b": "only for fetching",
			// This site has the registry's address.
			scheme + "://files.ok.test/registry/team/a": "anonymous",
		})
		if credentialsRequests(c, audit.Allow, "GET /registry/team/a") != 1 ||
			credentialsRequests(c, audit.Deny, "PUT /registry/team/a") != 1 {
			t.Errorf("the events are:\n%s", c.OK(c.Ctl("events", "--sandbox", c.Sandbox)))
		}
		inside := c.OK(controlExec(c, "env; cat ~/.netrc $(dirname $SSL_CERT_FILE)/*.pem || true"))
		if strings.Contains(inside, credentialsToken) || strings.Contains(inside, "PRIVATE KEY") {
			t.Errorf("a secret is inside:\n%s", inside)
		}
	}
}

func TestRegistryObeysTheNetworkRules(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	host, err := harness.Rig.NewHost()
	c.Must(err)
	defer host.Close()
	c.Must(harness.Rig.World.ServeOn(host))
	c.SetAddresses("distant.ok.test", host.IPv4, host.IPv6)
	url := withRegistry(c, "https://distant.ok.test")
	const allowing = "network: {allow: [distant.ok.test, 'localhost:*']}"
	shell := c.Shell(allowing)
	wantAnswers(c, map[string]string{"-4 " + url + "/a": "welcome", "-6 " + url + "/a": "welcome"})

	const connect = "import socket; s = socket.create_connection(('distant.ok.test', 443)); "
	port := strings.TrimSpace(c.OK(controlExec(c, harness.Python(connect+"print(s.getpeername()[1])"))))
	otherSite := fmt.Sprintf("%s-f --resolve no.test:443:%s https://no.test/", registryCurl, host.IPv4)
	c.Plain(otherSite)
	if shell.Succeeds(otherSite) || shell.Succeeds(registryCurl+"--connect-to ::127.0.0.1:"+port+" "+url+"/a") {
		t.Error("the proxy is a way past the rules")
	}
	c.Denied(audit.Net, "no.test")

	reload := func(policy string) {
		c.OK(c.Ctl("reload", c.Sandbox, "--policy", c.Write("../next.yaml", "version: 1\n"+policy)))
	}
	c.Start(controlExec(c, harness.Python(connect+"open('connected', 'w'); s.recv(1)")))
	c.Until("a connection", func() bool { return shell.Succeeds("test -e connected") })
	reload(fmt.Sprintf("network: {allow: [%s]}", host.IPv4))
	wantText(c, c.OK(c.Ctl("events", "--sandbox", c.Sandbox)), "The rules were narrowed")
	wantAnswers(c, map[string]string{fmt.Sprintf("--resolve distant.ok.test:443:%s %s/a", host.IPv4, url): "anonymous"})
	reload(allowing)
	wantAnswers(c, map[string]string{url + "/a": "welcome"})
}

func TestRegistryTokenIsNotAlwaysLent(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	url := withRegistry(c, "https://packages.ok.test")
	fetch := registryCurl + url + "/a"
	const allowing = "network: {allow: [packages.ok.test]}\n"
	wantText(c, c.Allowed(allowing, fetch), "welcome")
	wantText(c, c.Allowed(allowing+"files: {deny: [~/.netrc]}", fetch), "anonymous")
	wantText(c, c.Allowed("", fetch, "--audit-only", "--allow-host", "ok.test"), "anonymous")

	shell := c.Shell("", "--allow-host", "ok.test")
	if c.Cgroup(harness.Rig.Daemon, controlRow(c).ID, "proxy").Exists() || shell.Succeeds(fetch) {
		t.Error("a registry that no rule allows is served")
	}
	c.Denied(audit.DNS, "packages.ok.test")

	c.Plain("mkdir settings; echo GOPROXY=" + url + " >settings/go")
	c.Env = append(c.Env, "PIP_INDEX_URL=", "GOENV="+c.Workspace+"/settings/go")
	r := c.Do(c.Confined(allowing, fetch))
	wantText(c, r.Out+r.Err, "anonymous", "since the sandbox could change "+c.Workspace+"/settings/go")
}

func TestRegistryVariableLosesOnlyItsPassword(t *testing.T) {
	t.Parallel()
	registryPages()
	c := harness.New(t)
	c.Env = append(c.Env, "GOPROXY=https://dev:"+credentialsToken+"@packages.ok.test/registry/go")
	wantText(c, c.Allowed("", "echo $GOPROXY; "+registryCurl+"$GOPROXY/a/@v/list", "--allow-host", "packages.ok.test"),
		"https://packages.ok.test/registry/go\nwelcome")
	wantText(c, c.Allowed("env: {drop: [GOPROXY]}", `echo "<$GOPROXY>"`), "<>")
}

func TestRegistryOnThisHostCannotBeImpersonated(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	c.Must(err)
	server := &http.Server{Handler: http.HandlerFunc(registryPage)}
	go server.Serve(l) //nolint:errcheck // it ends with the test
	defer server.Close()
	port := netip.MustParseAddrPort(l.Addr().String()).Port()
	url := withRegistry(c, fmt.Sprint("http://localhost:", port))
	c.Shell("", "--allow-host", fmt.Sprint("localhost:", port))
	wantAnswers(c, map[string]string{url + "/a": "welcome"})

	c.Must(server.Close())
	wantText(c, c.OK(controlExec(c, harness.Python(fmt.Sprintf(`import socket
client = socket.create_connection(("127.0.0.1", %[1]d))
server = socket.create_server(("127.0.0.1", %[1]d))
client.sendall(b"GET /registry/team/a HTTP/1.1\r\nHost: localhost:%[1]d\r\n\r\n")
client.settimeout(20)
print(client.recv(999))`, port)))), " 502 ")
}

func TestRegistryOutlivesTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	c.SetAddresses("moving.ok.test", netip.MustParseAddr(rig.Site))
	url := withRegistry(c, "https://moving.ok.test")
	shell := c.Shell("", "--allow-host", "moving.ok.test")
	wantAnswers(c, map[string]string{url + "/a": "welcome"})
	d.Stop(syscall.SIGKILL)
	if !shell.Succeeds(registryCurl + "-f --resolve moving.ok.test:443:" + rig.Site + " " + url + "/a") {
		t.Error("the registry is not served without the daemon")
	}
	c.Must(harness.Rig.World.SetAddresses("moving.ok.test", netip.MustParseAddr(rig.OtherSite)))
	c.Must(d.Start())
	wantAnswers(c, map[string]string{url + "/a": "welcome"})
	id := controlRow(c).ID
	record, err := os.ReadFile(filepath.Join(d.State, "sandboxes", id, "record.json"))
	if err != nil || strings.Contains(string(record), registryLogin) {
		t.Errorf("the record holds the token, or is missing: %v", err)
	}
	c.OK(c.Ctl("kill", c.Sandbox))
	c.Until("the certificates to go", func() bool {
		_, err := os.Stat(filepath.Join(d.State, "trust", id))
		return err != nil
	})
}
