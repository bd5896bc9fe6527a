//go:build e2e

package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func probeGet(url string) (string, error) {
	// The default transport allows a handshake ten seconds, in which a guest may not have read the CA files.
	client := http.Client{Transport: new(http.Transport)}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

const javaClient = `class Get {
    public static void main(String[] urls) throws Exception {
        var client = java.net.http.HttpClient.newHttpClient();
        for (var url : urls) {
            var request = java.net.http.HttpRequest.newBuilder(java.net.URI.create(url)).build();
            System.out.println(client.send(request, java.net.http.HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}`

// Real clients reach another machine with nothing but --allow-host, and are refused nothing that the
// user would be told about. All that they are told is whom to trust.
func TestClients(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	h, world := newHost(c), harness.Rig.World
	c.Must(world.ServeOn(h))
	allowed := []string{"four.ok.test", "six.ok.test", "both.ok.test"}
	const unlisted = "both.no.test"
	c.SetAddresses(allowed[0], h.IPv4)
	c.SetAddresses(allowed[1], h.IPv6)
	c.SetAddresses(allowed[2], h.IPv4, h.IPv6)
	c.SetAddresses(unlisted, h.IPv4, h.IPv6)

	web := []string{"https://%s/", "http://%s/"}
	const clone = `for url; do git clone -q "$url" copy; cat copy/greeting; rm -rf copy; done`
	for name, client := range map[string]struct {
		// script prints a line for each URL among its arguments.
		script  string
		urls    []string
		port    string
		prepare func(*harness.Case)
		guests  bool
	}{
		"curl": {script: `curl -fsS -w '\n' "$@"`, urls: web, guests: true},
		"go": {script: `for url; do shift; set -- "$@" "get $url"; done; ./` + probeName +
			` "$@" >said; cat said; grep -qx hello said`, urls: web, guests: true,
			prepare: func(c *harness.Case) { c.Must(os.Link(probePath(c), filepath.Join(c.Workspace, probeName))) }},
		"node": {script: `node get.mjs "$@"`, urls: web, prepare: func(c *harness.Case) {
			c.Write("get.mjs", "for (const url of process.argv.slice(2)) console.log(await (await fetch(url)).text())")
			c.Env = append(c.Env, "NODE_EXTRA_CA_CERTS="+world.CertFile)
		}},
		"python": {script: harness.Python(`import sys, urllib.request
for url in sys.argv[1:]: print(urllib.request.urlopen(url).read().decode())`) + ` "$@"`, urls: web},
		"java": {script: `java -Djavax.net.ssl.trustStore=trusted -Djavax.net.ssl.trustStorePassword=public Get "$@"`,
			urls: web, prepare: func(c *harness.Case) {
				c.Write("Get.java", javaClient)
				c.Plain(`javac Get.java; keytool -importcert -noprompt -file "$SSL_CERT_FILE" -keystore trusted ` +
					`-storepass public`)
			}},
		"git over https": {script: clone, urls: []string{"https://%s/" + filepath.Base(c.Home) + "/origin"},
			prepare: func(user *harness.Case) {
				serveGit(user, "/"+filepath.Base(c.Home))
				user.Env = append(user.Env, "GIT_SSL_CAINFO="+world.CertFile)
			}},
		"git over ssh": {
			script: clone, urls: []string{"%s:origin"}, port: ":22", prepare: func(c *harness.Case) { serveSSH(c, h) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			if !client.guests {
				harness.HostOnly(t)
			}
			t.Parallel()
			c := harness.New(t)
			if client.prepare != nil {
				client.prepare(c)
			}
			var flags, urls []string
			for _, host := range allowed {
				flags = append(flags, "--allow-host", host+client.port)
				for _, url := range client.urls {
					urls = append(urls, fmt.Sprintf(url, host))
				}
			}
			fetch := func(urls ...string) string { return "set -- " + strings.Join(urls, " ") + "; " + client.script }
			out := c.Allowed("", fetch(urls...), append(flags, "--fail-on-denial")...)
			if out != strings.Repeat("hello\n", len(urls)) {
				t.Errorf("for %q it printed %q", urls, out)
			}
			c.Refused("", fetch(fmt.Sprintf(client.urls[0], unlisted)), flags...)
			if strings.HasPrefix(name, "git") { // which stores the remote before it looks the name up
				c.Denied(audit.Net, unlisted+cmp.Or(client.port, ":443"))
			} else {
				c.Denied(audit.DNS, unlisted)
			}
		})
	}
}

// makeOrigin makes a repository named origin in the home folder, where a sandbox cannot read it.
func makeOrigin(c *harness.Case) {
	c.Helper()
	c.Write("../origin/greeting", "hello\n")
	c.Plain("cd ../origin; git init -q; git add .; git -c user.name=dev -c user.email=dev@ok.test commit -qm first")
}

// serveGit serves origin with git's own HTTP backend, below a path of the web site.
func serveGit(c *harness.Case, path string) {
	c.Helper()
	makeOrigin(c)
	harness.Rig.World.Mux.Handle(path+"/",
		&cgi.Handler{Path: "/usr/bin/env", Args: []string{"git", "http-backend"}, Root: path, Env: []string{
			"GIT_PROJECT_ROOT=" + c.Home, "GIT_HTTP_EXPORT_ALL=1",
			"GIT_CONFIG_GLOBAL=" + c.Write("../server.conf", "[safe]\ndirectory = *\n"),
		}})
}

// serveSSH runs OpenSSH's server on a host, as the user, and gives git a key that it accepts.
func serveSSH(c *harness.Case, h *rig.Host) {
	c.Helper()
	makeOrigin(c)
	c.Env = append(c.Env, "GIT_SSH_COMMAND=ssh -i key -o UserKnownHostsFile=known_hosts")
	startSSH(c, h, c.Workspace)
}

// startSSH leaves key and known_hosts in a folder. Its commands run in the home folder, with ~/server on the PATH.
func startSSH(c *harness.Case, h *rig.Host, keys string) {
	c.Helper()
	c.Plain(`ssh-keygen -q -t ed25519 -N '' -f ~/host_key; cd ` + keys + `; ssh-keygen -q -t ed25519 -N '' -f key
		echo "*.test $(cat ~/host_key.pub)" >known_hosts`)
	server := c.Command("/usr/sbin/sshd", "-D", "-e", "-f",
		c.Write("../sshd_config", fmt.Sprintf(`HostKey %[1]s/host_key
AuthorizedKeysFile %[2]s/key.pub
ForceCommand cd %[1]s && PATH=$PWD/server:$PATH && eval "$SSH_ORIGINAL_COMMAND"
PidFile none
StrictModes no
`, c.Home, keys)))
	log, err := server.StderrPipe()
	c.Must(err)
	c.Must(h.Do(func() error {
		// This setting belongs to the other host's network namespace.
		c.Must(os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("22"), 0))
		c.Start(server)
		return nil
	}))
	lines := bufio.NewScanner(log)
	for range 2 { // IPv4 and IPv6
		if !lines.Scan() || !strings.HasPrefix(lines.Text(), "Server listening") {
			c.Fatalf("sshd said %q", lines.Text())
		}
	}
}
