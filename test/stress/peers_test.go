//go:build e2e

package stress

import (
	"fmt"
	"maps"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// The followers stall in files that retention then removes.
func TestStalledFollowers(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("retention: {size: 1MiB}")
	c := tr.user(rig.UID)
	flood := startPuppet(c, confinedProbe(c, ""))
	var followers []net.Conn
	tr.atOnce(10 * size(4, 20))
	for range size(4, 20) {
		for range 10 {
			followers = append(followers, tr.dial("GET /v1/events?follow=true HTTP/1.1\r\nHost: agentd\r\n\r\n"))
		}
		flood.tell(order{Attempts: []string{"write"}, Threads: 2, Rounds: 5000})
		flood.refusals()
		tr.works(c)
	}
	if out := tr.OK(tr.Ctl("events", "--kind", "daemon")); !strings.Contains(out, "expire") {
		t.Errorf("retention removed nothing:\n%s", out)
	}
	// Nothing that they hold may keep the disk from having the room back.
	tr.Until("removed files to be closed", func() bool {
		held := tr.OK(tr.Command("sh", "-c", fmt.Sprintf("ls -l /proc/%d/fd || true", tr.daemon.PID())))
		return !strings.Contains(held, ".jsonl (deleted)") && !strings.Contains(held, ".jsonl.zst (deleted)")
	})
	for _, conn := range followers {
		conn.Close()
	}
	flood.end()
	tr.end()
}

// Not parallel, since every daemon reads the one resolv.conf.
func TestDeadResolver(t *testing.T) {
	tr := newTrial(t).begin("")
	c := tr.user(rig.UID)
	const dead = "127.0.0.54"
	silent, err := net.ListenPacket("udp", dead+":53")
	tr.Must(err)
	defer silent.Close()
	working, err := os.ReadFile("/etc/resolv.conf")
	tr.Must(err)
	restore := func() { tr.Must(os.WriteFile("/etc/resolv.conf", working, 0o644)) }
	defer restore()
	resolves := func(name string) bool {
		return c.Do(c.Confined(rules, harness.Python("import socket; socket.gethostbyname('"+name+"')"))).Status == 0
	}
	if !resolves("before.ok.test") {
		t.Fatal("the resolver does not work")
	}
	tr.Must(os.WriteFile("/etc/resolv.conf", []byte("nameserver "+dead+"\noptions timeout:1 attempts:1\n"), 0o644))
	tr.Until("the daemon to follow", func() bool { return !resolves("silent.ok.test") })

	// Each sandbox ends with thousands of lookups waiting.
	tr.atOnce(512)
	burst := harness.Python(`
import socket, struct
s = socket.socket(type=socket.SOCK_DGRAM)
for i in range(3000):
    try:
        s.sendto(struct.pack(">6H", i, 0x100, 1, 0, 0, 0) + b"\5n%04d\2ok\4test\0\0\1\0\1" % i, ("` + dead + `", 53))
    except PermissionError:
        pass
`)
	for round := range size(3, 30) {
		if round == size(2, 20) {
			silent.Close() // from now on it refuses
		}
		c.Allowed(rules, burst)
		tr.works(c)
		tr.Until("the lookups to be given up", func() bool {
			metrics, err := tr.scrape()
			return err == nil && metrics["go_goroutines"] < 200
		})
	}
	if resolves("refusing.ok.test") {
		t.Error("a name was resolved by nobody")
	}
	restore()
	tr.Until("lookups to work again", func() bool { return resolves("after.ok.test") })
	tr.end()
}

// One receiver of each kind refuses connections, and one accepts them and never reads.
func TestDeadSinks(t *testing.T) {
	t.Parallel()
	tr := newTrial(t)
	listen := func() net.Listener {
		l, err := net.Listen("tcp", "127.0.0.4:0")
		tr.Must(err)
		t.Cleanup(func() { l.Close() })
		return l
	}
	silent, gone := listen(), listen()
	gone.Close()
	tr.begin("")
	plain, err := os.ReadFile(tr.config)
	tr.Must(err)
	sinks := fmt.Sprintf(`sinks:
  - {name: a, type: syslog, address: "tcp://%[1]s"}
  - {name: b, type: syslog, address: "tls://%[1]s"}
  - {name: c, type: otlp, address: "http://%[1]s"}
  - {name: d, type: syslog, address: "tcp://%[2]s"}
  - {name: e, type: otlp, address: "http://%[2]s"}
  - {name: f, type: journald, address: %[3]s/no-journal}
`, silent.Addr(), gone.Addr(), tr.Home)
	configure := func(config string, want int) {
		tr.Write("agentd.yaml", config)
		tr.Must(syscall.Kill(tr.daemon.PID(), syscall.SIGHUP))
		tr.Until("the config to be read", func() bool {
			metrics, err := tr.scrape()
			maps.DeleteFunc(metrics, func(name string, _ float64) bool {
				return !strings.HasPrefix(name, "agentd_sink_up{")
			})
			return err == nil && len(metrics) == want
		})
	}
	c := tr.user(rig.UID)
	flood := startPuppet(c, confinedProbe(c, ""))
	l := tr.openLedger()
	for range size(1, 5) {
		configure(string(plain)+sinks, 6)
		flood.tell(order{Attempts: everyAttempt, Threads: 2, Rounds: size(3000, 10_000), Patience: patience})
		c.Allowed(rules, "echo >file")
		l.add(flood.refusals())
		tr.Until("a sink to be down", func() bool {
			return strings.Contains(tr.OK(tr.Ctl("events", "--kind", "daemon")), "sink_down")
		})
		configure(string(plain), 0)
	}
	l.balance()
	flood.end()
	tr.end()
}
