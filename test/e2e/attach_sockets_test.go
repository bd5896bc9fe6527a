//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// attachSockets obeys lines of a verb and an argument, and answers each with a word.
func attachSockets() {
	var held []io.Closer
	var stream net.Conn
	var datagrams int
	address := func(text string) unix.Sockaddr {
		a := netip.MustParseAddrPort(text)
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	for fmt.Println("ready"); attachInput.Scan(); {
		var err error
		answer := "ok"
		switch verb, arg, _ := strings.Cut(attachInput.Text(), " "); verb {
		case "tcp", "unix":
			stream, err = net.Dial(verb, arg)
			held = append(held, stream)
		case "listen":
			l := attachMust(net.Listen("tcp", arg))
			held, answer = append(held, l), l.Addr().String()
			go func() { attachMust(attachMust(l.Accept()).Write([]byte("served"))) }()
		case "read": // blocked in the poller from now on
			go func() {
				_, err := stream.Read(make([]byte, 1))
				fmt.Println(err)
			}()
		case "get":
			page := make([]byte, 4096)
			_, err = io.WriteString(stream, "GET / HTTP/1.1\r\nHost: "+arg+"\r\n\r\n")
			if err == nil {
				_, err = stream.Read(page)
			}
		case "udp":
			datagrams = attachMust(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0))
			err = errors.Join(unix.SetsockoptTimeval(datagrams, unix.SOL_SOCKET, unix.SO_RCVTIMEO,
				&unix.Timeval{Sec: 100}), unix.Connect(datagrams, address(arg)))
		case "send":
			_, err = unix.Write(datagrams, []byte(arg))
		case "sendto":
			err = unix.Sendto(datagrams, []byte("aside"), 0, address(arg))
		case "receive":
			text := make([]byte, 64)
			answer = string(text[:attachMust(unix.Read(datagrams, text))])
		case "timeout":
			answer = fmt.Sprint(attachMust(unix.GetsockoptTimeval(datagrams, unix.SOL_SOCKET, unix.SO_RCVTIMEO)).Sec)
		}
		if errors.Is(err, os.ErrPermission) {
			answer = "refused"
		} else if err != nil {
			answer = "failed"
		}
		fmt.Println(answer)
	}
	for _, socket := range held {
		if socket != nil {
			socket.Close()
		}
	}
}

func TestAttachReportsWhatItCannotTakeBack(t *testing.T) {
	c := harness.New(t)
	cmd := c.Command("sh", "-c", `exec "$0" sockets 7<~/.ssh/id_ed25519 8>>~/notes.txt 9>allowed.txt`,
		attachCommand(c).Path)
	cmd.Env = append(cmd.Env, "DEPLOY_TOKEN="+harness.Secret, "PLAIN_SETTING=1")
	p := attachReady(c, cmd)
	p.send("listen 127.0.0.1:0\n")
	listener := p.line()

	report := attachOK(c, p.pid, "")
	logged := c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--json"))
	for _, text := range []string{report, logged} {
		wantText(c, text, "id_ed25519 open for reading", "notes.txt open for writing",
			"listens on "+listener, "DEPLOY_TOKEN")
		for _, unwanted := range []string{harness.Secret, "PLAIN_SETTING", "allowed.txt"} {
			if strings.Contains(text, unwanted) {
				t.Errorf("%s is in:\n%s", unwanted, text)
			}
		}
	}
	client, err := net.Dial("tcp", listener)
	c.Must(err)
	defer client.Close()
	c.Must(client.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadFull(client, make([]byte, len("served")))
	c.Must(err)
}

func TestAttachClosesConnections(t *testing.T) {
	c := harness.New(t)
	p := attachReady(c, attachCommand(c, "sockets"))
	p.ask("tcp "+rig.OtherSite+":80", "ok")
	p.ask("get before.attach.test", "ok")
	p.ask("read", "ok")
	wantText(c, attachOK(c, p.pid, ""), "connection to "+rig.OtherSite+":80")
	p.expect("EOF")
	p.ask("get after.attach.test", "failed")
	p.ask("tcp "+rig.OtherSite+":80", "refused")
	if n := harness.Rig.World.Requests("after.attach.test/"); n != 0 {
		t.Errorf("%d requests went over the old connection", n)
	}
}

func TestAttachKeepsACachedAddressWorking(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachReady(c, attachCommand(c, "sockets"))
	attachOK(c, p.pid, "", "--allow-host", "cached.ok.test")
	p.ask("tcp "+rig.Site+":80", "ok")
	p.ask("get cached.ok.test", "ok")
}

func TestAttachLetsNodeReconnect(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachReady(c, attachNode(c, `
const http = require("http"), agent = new http.Agent({keepAlive: true});
require("readline").createInterface({input: process.stdin}).on("line", host =>
  http.get({host, agent}, r => r.on("data", d => console.log(String(d))))
  .on("error", e => console.log("failed")).once("socket", s =>
    s.once("end", () => console.log("closed"))));
process.stdin.on("end", () => agent.destroy());
console.log("ready");`))
	p.ask("node.ok.test", "hello")
	p.ask("node.no.test", "hello")
	attachOK(c, p.pid, "", "--allow-host", "node.ok.test")
	p.expect("closed")
	p.expect("closed")
	p.ask("node.ok.test", "hello")
	p.ask("node.no.test", "failed")
	p.finish()
}

func TestAttachJudgesAnOldUDPSocket(t *testing.T) {
	c := harness.New(t)
	var servers [2]net.PacketConn
	for i := range servers {
		server, err := net.ListenPacket("udp4", rig.Site+":0")
		c.Must(err)
		defer server.Close()
		c.Must(server.SetDeadline(time.Now().Add(2 * time.Minute)))
		servers[i] = server
	}
	allowed, other := servers[0].LocalAddr().String(), servers[1].LocalAddr().String()
	p := attachReady(c, attachCommand(c, "sockets"))
	exchange := func() string {
		p.ask("send ping", "ok")
		_, from, err := servers[0].ReadFrom(make([]byte, 64))
		c.Must(err)
		_, err = servers[0].WriteTo([]byte("pong"), from)
		c.Must(err)
		p.ask("receive", "pong")
		return from.String()
	}
	p.ask("udp "+allowed, "ok")
	p.ask("sendto "+other, "ok")
	before := exchange()
	attachOK(c, p.pid, "", "--allow-host", "udp://"+allowed)
	if after := exchange(); after != before {
		t.Errorf("the socket moved from %s to %s", before, after)
	}
	p.ask("timeout", "100")
	p.ask("sendto "+other, "refused")
	c.Denied(audit.Net, other)
}
