//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// wantConnections compares all of the last sandbox's net events, as "verdict op target", with their counts.
func wantConnections(c *harness.Case, want map[string]uint64) {
	c.Helper()
	got := map[string]uint64{}
	for _, e := range harness.Rows[audit.Event](c, "events", "--sandbox", c.Sandbox, "--kind", "net") {
		got[fmt.Sprint(e.Verdict, " ", e.Op, " ", e.Target)] += e.Count
	}
	if !maps.Equal(got, want) {
		c.Errorf("the log has %v, want %v", got, want)
	}
}

// sharedAddress is Python that looks up two names of one address.
const sharedAddress = `
import socket
address = socket.gethostbyname("ok.test")
assert address == socket.gethostbyname("no.test")
def dial(port):
    return socket.create_connection((address, port))
def say(port, text):
    s = dial(port)
    s.send(text)
    assert s.recv(1)
`

func TestLogNamesTheSiteInTheStream(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, rig.Site+":7301")
	const policy = `network: {allow: ["ok.test:*", "no.test:*", "third.test", "udp://ok.test:7301"]}`
	c.Allowed(policy, harness.Python(sharedAddress+`
import ssl
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
tls.wrap_socket(dial(443), server_hostname="ok.test")
for name in b"OK.test", b"ok.test.:80", b"no.test", b"third.test":
    say(80, b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % name)
say(8080, b"GET http://ok.test:81/ HTTP/1.1\r\nHost: ok.test\r\n\r\n")
say(7301, b"SSH-2.0-test\r\n")
dial(7301).close()
silent = dial(7301)
assert socket.socket().connect_ex((address, 7302))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (address, 7301))
try:
    say(80, b"GET / HTTP/1.1\r\nHost: unlisted.test\r\n\r\n")
except OSError:
    pass
`))
	wantConnections(c, map[string]uint64{
		"allow connect ok.test:443":           1,
		"allow connect ok.test:80":            2,
		"allow connect no.test:80":            1,
		"allow connect third.test:80":         1,
		"allow connect " + rig.Site + ":8080": 1, // as a proxy
		"allow connect ok.test:81":            1,
		"allow connect " + rig.Site + ":7301": 3,
		"allow connect " + rig.Site + ":7302": 1,
		"allow send " + rig.Site + ":7301":    1,
		"deny connect unlisted.test:80":       1,
	})
	wantText(c, c.Events(audit.Net, audit.Allow, ":7302")[0].Detail, "no.test, ok.test")
}

func TestLogOfASharedAddressUnderOtherRules(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, rig.Site+":7311")
	const request = `say(80, b"GET / HTTP/1.1\r\nHost: ok.test\r\n\r\n")` + "\n"

	c.Allowed(`network: {allow: [ok.test, no.test], ask: ["ok.test:7311"]}`,
		harness.Python(sharedAddress+`assert socket.socket().connect_ex((address, 7311))`))
	wantConnections(c, map[string]uint64{"deny connect " + rig.Site + ":7311": 1})
	wantText(c, c.Denied(audit.Net, ":7311").Reason, "approve request")

	c.Allowed(`network: {allow: ["no.test:*"]}`,
		harness.Python(sharedAddress+request+`say(7311, b"x\n")`), "--audit-only")
	wantConnections(c, map[string]uint64{"would_deny connect ok.test:80": 1, "allow connect " + rig.Site + ":7311": 1})
	wantText(c, c.OK(c.Ctl("learn", c.Sandbox)), "ok.test")

	// Under an address rule any name passes, so only one that leads there is believed.
	c.Allowed("", "curl -sS -H 'Host: bank.test' http://"+rig.Site+"/", "--allow-host", rig.Site)
	wantConnections(c, map[string]uint64{"allow connect " + rig.Site + ":80": 1})
	wantText(c, c.Events(audit.Net, audit.Allow, "")[0].Detail, "bank.test")
}

func TestLogHasConnectionsThatSayNothing(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	echoHosts(c, "127.0.8.1:7321", "127.0.8.1:7322", "127.0.8.1:7323")
	c.SetAddresses("mute.test", netip.MustParseAddr("127.0.8.1"))
	expect := dnsPython(c, `network: {allow: ["mute.test:*"]}`)
	follower := startLineFeed(c, c.Ctl("events", "-f", "--json", "--sandbox", c.Sandbox, "--kind", "net"))

	expect(`(first := dial("mute.test", 7321)).getpeername()[1]`, "7321")
	wantText(c, follower.next(), "mute.test:7321")
	expect(`first.send(b"GET / HTTP/1.1\r\nHost: mute.test\r\n\r\n") > 0`, "True")

	expect(`(second := dial("mute.test", 7322)).getpeername()[1]`, "7322")
	want := map[string]uint64{"allow connect mute.test:7321": 1, "allow connect mute.test:7322": 1}
	wantConnections(c, want)

	expect(`(third := dial("mute.test", 7323)).getpeername()[1]`, "7323")
	d.Stop(syscall.SIGTERM)
	c.Must(d.Start())
	want["allow connect mute.test:7323"] = 1
	wantConnections(c, want)
}
