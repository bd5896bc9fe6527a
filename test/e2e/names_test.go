//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestNamesAtASharedAddress(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.SetRecords("shared-six.ok.test", "shared-six.ok.test. 1 AAAA ::1")
	for i, site := range []struct{ scheme, port, address, listed string }{
		{"https", "443", rig.Site, "ok.test"}, {"http", "80", rig.Site, "ok.test"},
		{"https", "443", "[::1]", "shared-six.ok.test"}, {"http", "80", "[::1]", "shared-six.ok.test"},
	} {
		name := fmt.Sprint("shared", i, ".no.test")
		other := fmt.Sprintf("curl -sS --resolve %s:%s:%s %s://%[1]s/", name, site.port, site.address, site.scheme)
		r := c.Do(c.Confined("", "curl -sS "+site.scheme+"://"+site.listed+"/; "+other, "--allow-host", site.listed))
		reached := harness.Rig.World.Hellos(name) + harness.Rig.World.Requests(name+"/")
		if r.Out != "hello" || r.Status == 0 || reached > 0 {
			t.Fatalf("%s: %+v, and the server saw the name %d times", other, r, reached)
		}
		e := c.Denied(audit.Net, name+":"+site.port)
		if e.Count != 1 || e.Process.Exe != "/usr/bin/curl" || !strings.Contains(e.Detail, site.address) {
			t.Errorf("the denial is %+v", e)
		}
		c.Plain(other)
	}
}

func request(target string, fields ...string) []byte {
	return []byte(strings.Join(append([]string{target + " HTTP/1.1"}, fields...), "\r\n") + "\r\n\r\n")
}

func TestNamesInStreams(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	w := newWire(harness.New(t), "127.0.6.1")
	get := func(fields ...string) []byte { return request("GET /", fields...) }
	const pass, refuse = true, false
	for _, row := range []struct {
		port int
		data []byte
		want bool
	}{
		{80, get("Host: ok.test"), pass},
		{80, get("hOsT:\t OK.Test.:80 ", "X-Host: no.test"), pass},
		{80, []byte("\r\nPOST /no.test HTTP/1.0\nHost:a.b.wild.test\n\nHost: no.test\r\n"), pass},
		{80, get("Cookie: "+strings.Repeat("x", 200_000), "Host: ok.test"), pass},
		{80, get("Cookie: "+strings.Repeat("x", 200_000), "Host: no.test"), refuse},
		{80, get("Host: wild.test"), refuse},
		{80, get("Host: up.wild.test"), refuse},
		{80, get("Host: ok.test.no.test"), refuse},
		{80, get("Host: nook.test"), refuse},
		{80, get("Host: ssh.test"), refuse}, // listed, for another port
		{80, get("Host: no.test\x00.wild.test"), refuse},
		{80, get("Host: no.test/.wild.test"), refuse},
		{80, get("Host: ok.test:80@no.test"), refuse},
		{80, get("Host: " + strings.Repeat("a.", 130) + "wild.test"), refuse},
		{80, get("Host: ok.test", "Host: no.test"), refuse},
		{80, get("Host: ok.test", " .no.test"), refuse},
		{80, get("Host: ok.test", "Host : no.test"), refuse},
		{80, get("Host: ok.test", "X: y\rHost: no.test"), refuse},
		{80, get("Host: 127.0.6.1"), refuse},
		{80, get(), refuse},
		{80, []byte("GET / HTTP/1.1\r\nHost: no.test"), refuse}, // and then the end of the stream
		{80, request("GET http://no.test/", "Host: ok.test"), refuse},
		{80, request("GET http://ok.test/", "Host: no.test"), refuse},
		{80, []byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), refuse},
		{443, []byte("SSH-2.0-OpenSSH_9.2\r\n"), refuse},
		{443, clientHello("ok.test"), pass},
		{443, clientHello("A.wild.test"), pass},
		{443, clientHello("no.test"), refuse},
		{443, clientHello(""), refuse},
		{443, append([]byte{21, 3, 3, 0, 2, 1, 90}, clientHello("no.test")...), refuse},
		{443, nil, pass},

		{byName, clientHello("ok.test"), pass},
		{byName, clientHello("no.test"), refuse},
		{byName, clientHello(""), pass},
		{byName, get("Host: no.test"), refuse},
		{byName, get("Host: 127.0.6.1:8000"), pass},
		{byName, []byte("SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n\x00\x00"), pass},
		{byName, []byte("\x00\x00\x00\x08\x04\xd2\x16\x2f"), pass},                         // PostgreSQL
		{byName, []byte("\x16\x03\x00\x00\x07\x01\x00\x00\x00\x00\x00\x00\xdd\x07"), pass}, // MongoDB, 790 bytes long
		{byName, []byte("CONNECT {\"verbose\":false}\r\n"), pass},                          // NATS
		{byName, []byte("CONNECT\nhost:/\n\n"), pass},                                      // STOMP
		{byName, []byte("OPTIONS rtsp://camera/ RTSP/1.0\r\n\r\n"), pass},
		{byName, []byte("GET key"), pass},
		{byName, []byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), pass},
		{byName, request("CONNECT a.wild.test:443", "Host: a.wild.test:443"), pass},
		{byName, request("CONNECT no.test:443"), refuse},
		{byName, request("CONNECt ok.test:443"), refuse},
		{byName, request("get /", "Host: ok.test"), pass},

		{byAddress, get("Host: no.test"), pass},
		{byAddress, get("Host: up.wild.test"), refuse},
		{byAddress, clientHello("no.test"), pass},
		{byAddress, clientHello("up.wild.test"), refuse},
		{byAddress, get("not a field"), pass},
		{byAddress, request("CONNECT ssh.test:22"), pass},
		{byAddress, request("CONNECT ssh.test:443"), refuse},
		{byAddress, request("connect \t no.test:443"), refuse},
		{byAddress, []byte("CONNECT no.test:443\n\n"), refuse},
		{byAddress, request("CONNECT ok.test:65979"), refuse}, // 443, in 16 bits
		{byAddress, request("GET http://ok.test/a", "Host: ok.test"), pass},
		{byAddress, request("GET HTTP://no.test?a"), refuse},
		{byAddress, request("GET http://ok.test@no.test/"), refuse},
		{byAddress, request("GET ftp://no.test/"), refuse},
		{byAddress, request("CONNECT 192.0.2.7:5432"), pass},
		{byAddress, request("CONNECT 192.0.2.77:5432"), refuse},
		{byAddress, request("CONNECT 192.0.2.07:5432"), refuse},
		{byAddress, request("CONNECT 127.0.6.1:443"), refuse}, // open, but only to its names
		{byAddress, request("CONNECT [2001:db8::7]:5432"), pass},
		{byAddress, request("CONNECT [2001:DB8:0:0:0:0:0:7]:5432"), pass},
		{byAddress, request("CONNECT [::ffff:c000:207]:5432"), pass},
		{byAddress, request("CONNECT [2001:db8::]:5432"), pass},
		{byAddress, request("CONNECT [2001:db8::7:0]:5432"), refuse},
		{byAddress, request("CONNECT [2001:db8:::7]:5432"), refuse},
		{byAddress, request("CONNECT [2001:db8:0:0:0:0:0:7:7]:5432"), refuse},
	} {
		plan := streamPlan{Port: row.port, Data: row.data}
		if got := w.sendPlain(plan); !bytes.Equal(got, row.data) {
			t.Fatalf("unconfined, %.80q arrived as %.80q", row.data, got)
		}
		for _, plan.Piece = range []int{0, max(1, len(row.data)/100)} {
			if got, passed := w.send(plan); passed != row.want || passed && !bytes.Equal(got, row.data) {
				t.Errorf("port %d, pieces of %d: %.80q passed: %t; %d bytes arrived",
					row.port, plan.Piece, row.data, passed, len(got))
			}
		}
	}
	for target, detail := range map[string]string{
		"no.test:443": "TLS server name", "ssh.test:443": "through the proxy", "ok.test:80": "127.0.6.1",
	} {
		found := false
		for _, e := range w.c.Events(audit.Net, audit.Deny, target) {
			found = found || strings.Contains(e.Detail, detail) && e.Reason != ""
		}
		if !found {
			t.Errorf("no denial of %s says %q", target, detail)
		}
	}
	if len(w.c.Events(audit.Net, audit.Allow, "ssh.test:22")) == 0 {
		t.Error("what the proxy was asked for is not recorded")
	}
}

func TestNamesAcrossSplits(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	w := newWire(harness.New(t), "127.0.6.2")
	for _, name := range []string{"ok.test", "no.test"} {
		hello := clientHello(name)
		if len(hello) < 1400 {
			t.Fatalf("a hello of %d bytes has no post-quantum key share", len(hello))
		}
		var plans []streamPlan
		for _, data := range [][]byte{
			hello, nameLast(hello), inRecords(hello, 1), inRecords(nameLast(hello), 7), request("GET /", "Host: "+name),
		} {
			plans = append(plans, streamPlan{Data: data}, streamPlan{Data: data, Piece: 11},
				streamPlan{Data: data, MSS: 88}, streamPlan{Data: data, FastOpen: true})
		}
		for _, data := range [][]byte{hello, nameLast(hello), request("GET /", "Host: "+name)} {
			at := bytes.Index(data, []byte(name))
			for cut := at - 10; cut < min(at+len(name)+2, len(data)); cut++ {
				plans = append(plans, streamPlan{Data: data, First: cut},
					streamPlan{Data: data, First: cut, FastOpen: true})
			}
		}
		for _, plan := range plans {
			plan.Port = 443
			got, passed := w.send(plan)
			if passed != (name == "ok.test") || passed && !bytes.Equal(got, plan.Data) ||
				!passed && len(namesIn(got)) > 0 {
				t.Errorf("%s, %v: passed: %t; %d bytes arrived", name, plan, passed, len(got))
			}
		}
	}
	if w.fastOpened == 0 {
		t.Error("no SYN carried data")
	}
}

// The server drops what it is first sent, so the check sees the same bytes again, cut differently.
func TestNamesRetransmitted(t *testing.T) {
	t.Parallel()
	w := newWire(harness.New(t), "127.0.6.3")
	for name, want := range map[string]bool{"ok.test": true, "no.test": false} {
		plan := streamPlan{Port: 443, Data: nameLast(clientHello(name)), Piece: 500, Lossy: true}
		got, passed := w.send(plan)
		if passed != want || passed && (!bytes.Equal(got, plan.Data) || w.retransmitted == 0) {
			t.Errorf("%s: passed: %t; %d bytes arrived, after %d retransmissions",
				name, passed, len(got), w.retransmitted)
		}
	}
}

func TestNamesCannotBeChangedInFlight(t *testing.T) {
	t.Parallel()
	w := newWire(harness.New(t), "127.0.6.4")
	// Without its urgent byte this names k.test.
	urgent := streamPlan{
		Port: 80, Data: request("GET /", "Host: ok.test"), First: len("GET / HTTP/1.1\r\nHost: o"), Urgent: true,
	}
	if got := namesIn(w.sendPlain(urgent)); len(got) != 1 || got[0] != "k.test" {
		t.Fatalf("unconfined, the server saw %q", got)
	}
	if got, passed := w.send(urgent); passed || len(namesIn(got)) > 0 {
		t.Errorf("the server got %q", got)
	}
	// A socket that has passed once is judged anew when it is connected again.
	for name, want := range map[string]bool{"ok.test": true, "no.test": false} {
		_, passed := w.send(streamPlan{
			Port: 80, Data: request("GET /", "Host: "+name), Before: request("GET /", "Host: ok.test"),
		})
		if passed != want {
			t.Errorf("%s, on a socket's second connection, passed: %t", name, passed)
		}
	}
}

func TestNamesHoldWithoutTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	daemon := harness.Rig.NewDaemon("names")
	c.Must(daemon.Start())
	c.Use(daemon)
	shell := c.Shell("network: {allow: [ok.test]}")
	const name = "away.no.test"
	if !shell.Succeeds("curl -sS https://ok.test/") {
		t.Fatal("the allowed site was refused")
	}
	daemon.Stop(syscall.SIGKILL)
	fetch := func(name string, flags string) bool {
		return shell.Succeeds(fmt.Sprintf("curl -sS %s --resolve %s:443:%s https://%[2]s/", flags, name, rig.Site))
	}
	if fetch(name, "--max-time 2") || harness.Rig.World.Hellos(name) > 0 || !fetch("ok.test", "") {
		t.Error("the check did not outlive the daemon")
	}
	c.Must(daemon.Start())
	c.Denied(audit.Net, name)
}

func TestNamesOwnServerAtAnyAddress(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const own4, own6 = "192.0.2.61", "2001:db8::61"
	addTestHost(c, own4)
	addTestHost(c, own6)
	echoHosts(c, own4+":7062")
	to := func(host string) string { return net.JoinHostPort(host, "7061") }
	expectProbes(c, "", []probed{
		{"serve :7061", "ok"}, {"tcp " + to(own4), "ok"}, {"udp " + to(own4), "ok"}, {"tcp " + to(own6), "ok"},
		{"udp " + to(own6), "ok"}, {"serve 127.0.0.1:7062", "ok"}, {"tcp " + own4 + ":7062", "EPERM"},
	})
}
