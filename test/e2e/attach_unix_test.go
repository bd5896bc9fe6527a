//go:build e2e

package e2e

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

// attachUnixClient makes the connections that its arguments name, as KIND:ADDRESS. For each line
// it then sends on all of them, and says which took the byte.
const attachUnixClient = `
import os, sys
from socket import *
held, spare = [], []
for kind, address in (a.split(":") for a in sys.argv[1:]):
    address = address.replace("@", "\0")
    s = socket(AF_UNIX, SOCK_DGRAM if kind == "datagram" else SOCK_STREAM)
    if kind in ("own", "waiting"):
        server = socket(AF_UNIX); server.bind(address); server.listen(); spare.append(server)
    s.connect(address)
    if kind == "own":
        spare.append(server.accept())
    if kind == "stderr":
        os.dup2(s.fileno(), 2)
    held.append(s)
def send(s):
    try:
        s.send(b"x")
        return "sent"
    except OSError:
        return "closed" if s.type == SOCK_DGRAM or s.recv(1) == b"" else "broken"
print("ready", flush=True)
for _ in sys.stdin:
    print(*map(send, held), flush=True)
`

func attachUnixStart(c *harness.Case, connections ...string) *attachPeer {
	c.Helper()
	return attachReady(c, c.Command("python3", append([]string{"-c", attachUnixClient}, connections...)...))
}

// attachUnixServe listens outside the sandbox, and returns the address.
func attachUnixServe(c *harness.Case, address string) string {
	c.Helper()
	listener, err := net.Listen("unix", address)
	c.Must(err)
	c.Cleanup(func() { listener.Close() })
	if !strings.HasPrefix(address, "@") {
		c.Must(os.Chmod(address, 0o777))
	}
	go func() {
		client, err := listener.Accept()
		if err == nil {
			defer client.Close()
			_, _ = io.Copy(io.Discard, client) // until the client has gone
		}
	}()
	return address
}

func TestAttachClosesRefusedUnixConnections(t *testing.T) {
	c := harness.New(t)
	refused := attachUnixServe(c, c.Home+"/refused.sock")
	abstract := attachUnixServe(c, "@"+c.Home)
	allowed := attachUnixServe(c, c.Home+"/allowed.sock")
	log, err := net.ListenPacket("unixgram", c.Home+"/log")
	c.Must(err)
	defer log.Close()
	c.Must(os.Chmod(c.Home+"/log", 0o777))
	p := attachUnixStart(c, "stream:"+refused, "stream:"+abstract, "datagram:"+c.Home+"/log",
		"stream:"+allowed, "own:own.sock", "waiting:waiting.sock")
	p.ask("", "sent sent sent sent sent sent")

	report := attachOK(c, p.pid, "sockets: {allow: [~/allowed.sock]}")
	wantText(c, report, refused+", which was closed", abstract+", which was closed", "/log, which was closed")
	p.ask("", "closed closed closed sent sent sent")
	p.finish()
}

func TestAttachRefusesConnectionsThatItCannotClose(t *testing.T) {
	for name, row := range map[string]struct{ kind, folder, why string }{
		"a server that runs commands": {"stream", "codex-daemon-1500", "--no-daemon"},
		"standard error":              {"stderr", "logger", "standard input or output"},
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			c.Plain("mkdir ~/" + row.folder)
			address := attachUnixServe(c, c.Home+"/"+row.folder+"/23215f07")
			p := attachUnixStart(c, row.kind+":"+address)
			before := attachSnapshot(p.pid)
			wantFailure(c, c.Attach(p.pid, ""), 1, row.why)
			if after := attachSnapshot(p.pid); after != before {
				t.Errorf("the process changed from %s to %s", before, after)
			}
			p.ask("", "sent")

			attachOK(c, p.pid, "sockets: {allow: ["+address+"]}")
			p.ask("", "sent")
		})
	}
}

func TestPIDsFromAnotherNamespaceAreRefused(t *testing.T) {
	c := harness.NewAs(t, 0)
	inNamespace := func(cmd *exec.Cmd) *exec.Cmd {
		return c.Command("unshare", append([]string{"--pid", "--fork"}, cmd.Args...)...)
	}
	c.Shell("")
	running := c.Sandbox
	p := attachUnixStart(c)
	before := attachSnapshot(p.pid)
	pid := strconv.Itoa(p.pid)
	const why = "caller is in another pid namespace"

	wantFailure(c, c.Do(inNamespace(c.Ctl("attach", pid))), 1, why)
	wantFailure(c, c.Do(inNamespace(c.Ctl("run", "--", "true"))), 125, why)
	wantFailure(c, c.Do(inNamespace(c.Ctl("exec", running, "--", "true"))), 125, why)
	listen := c.Command("sh", "-c", `curl -sS --unix-socket "$AGENTD_SOCKET" -d "$0" "$1"`,
		`{"pid": `+pid+`, "fd": 0}`, "http://localhost/v1/sandboxes/"+running+"/listener")
	wantText(c, c.OK(inNamespace(listen)), why)
	if after := attachSnapshot(p.pid); after != before {
		t.Errorf("the process changed from %s to %s", before, after)
	}

	wantText(c, c.OK(inNamespace(c.Ctl("ps"))), running)
	attachOK(c, p.pid, "")
}
