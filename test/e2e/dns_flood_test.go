//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// dnsQueries is Python that sends queries, each only once.
const dnsQueries = `
import socket, struct, time
def send(s, i, name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    s.send(struct.pack(">6H", i % 65536, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1")
def connect(kind=socket.SOCK_DGRAM):
    s = socket.socket(type=kind)
    s.settimeout(20)
    s.connect(("` + rig.Nameserver + `", 53))
    return s
def flood(s, count, names):
    for i in range(count):
        try:
            send(s, i, names[i % len(names)].format(i))
        except PermissionError:
            pass
def answers(s):
    return s.recv(512)[7]
`

func dnsScript(c *harness.Case, policy, code string) *lineFeed {
	c.Helper()
	return startLineFeed(c, c.Confined(policy, "exec python3 -uc "+harness.Quote(dnsQueries+code)))
}

// The flood is of names that are refused, cached and new, and it holds every connection that it can get.
func TestDNSFlood(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	quiet := dnsScript(c, `network: {private: true, allow: ["*.quiet.test"]}`, `
print("ready")
input()
s = connect()
print(sum(send(s, i, f"n{i}.quiet.test") or answers(s) for i in range(50)))
s = connect(socket.SOCK_STREAM)
s.send(b"\0\x1f")
send(s, 0, "n0.quiet.test")
print(s.recv(512)[9])
`)
	quiet.expect("ready")
	loud := dnsScript(c, `network: {private: true, allow: ["*.loud.test"]}`, `
held = [connect(socket.SOCK_STREAM) for _ in range(100)]
print("flooding")
s = connect()
while time.process_time() < 10:
    flood(s, 3000, ["n{}.refused.test", "same.loud.test", "n{}.loud.test"])
`)
	loud.expect("flooding")
	c.Until("the flood to arrive", func() bool { return harness.Rig.World.Lookups("same.loud.test") > 0 })
	fmt.Fprintln(quiet.input)
	quiet.expect("50", "1")
}

// A stopped daemon stands for one that gets no CPU.
func TestDNSFloodWhileNobodyReads(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	quiet := dnsScript(c, "network: {allow: [quiet.test]}", `
s = connect()
print("ready")
for i in range(2):
    input()
    send(s, i, "quiet.test")
    print("sent")
print(answers(s), answers(s))
print(sum(send(s, i, "quiet.test") or answers(s) for i in range(3000)))
`)
	loud := dnsScript(c, "", `
s = connect()
print("ready")
input()
flood(s, 30000, ["refused.test"])
print("sent")
`)
	quiet.expect("ready")
	loud.expect("ready")
	c.Must(syscall.Kill(d.PID(), syscall.SIGSTOP))
	for _, f := range []*lineFeed{quiet, loud, quiet} {
		fmt.Fprintln(f.input)
		f.expect("sent")
	}
	c.Must(syscall.Kill(d.PID(), syscall.SIGCONT))
	quiet.expect("1 1", "3000")
}
