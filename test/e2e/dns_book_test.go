//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// dnsPython starts a Python that evaluates each line that it is sent.
func dnsPython(c *harness.Case, policy string) func(expression, want string) {
	c.Helper()
	f := startLineFeed(c, c.Confined(policy, "exec "+harness.Python(`
import errno, socket, sys
def dial(host, port):
    try:
        return socket.create_connection((host, port), 60)
    except OSError as e:
        return errno.errorcode.get(e.errno, "unknown")
def echo(s):
    return s if isinstance(s, str) else s.send(b"x") and s.recv(1) == b"x" and "ok"
def count(name):
    return len(socket.getaddrinfo(name, 1, socket.AF_INET, socket.SOCK_STREAM))
for line in sys.stdin:
    print(eval(line), flush=True)
`)))
	return func(expression, want string) {
		c.Helper()
		fmt.Fprintln(f.input, expression)
		if got := f.next(); got != want {
			c.Fatalf("%s: got %s, want %s", expression, got, want)
		}
	}
}

func TestDNSCache(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "127.0.3.1:7141", "127.0.3.2:7141")
	c.SetRecords("cached.test", "cached.test. 3600 CNAME unfinished.test.")
	c.SetRecords("unfinished.test", "unfinished.test. 3600 A 127.0.3.1")
	c.SetRecords("brief.test", "brief.test. 1 A 127.0.3.1")
	const policy = `network: {allow: ["cached.test:7141", "brief.test:7141"]}`
	expect := dnsPython(c, policy)
	expect(`sum(count("cached.test") for _ in range(50))`, "50")
	if n := harness.Rig.World.Lookups("cached.test"); n != 1 {
		t.Errorf("the server was asked %d times", n)
	}
	expect(`echo(dial("cached.test", 7141))`, "ok")
	compareProbes(c, policy, []probed{{"tcp 127.0.3.1:7141", "EPERM"}, {"tcp unfinished.test:7141", "unknown"}})

	expect(`socket.gethostbyname("brief.test")`, "127.0.3.1")
	c.SetRecords("brief.test", "brief.test. 1 A 127.0.3.2")
	time.Sleep(time.Second)
	expect(`socket.gethostbyname("brief.test")`, "127.0.3.2")
	expect(`echo(dial("127.0.3.1", 7141))`, "ok")
}

func TestDNSRotatingAddresses(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "0.0.0.0:7151")
	c.SetRecords("lost.test")
	expect := dnsPython(c, `network: {allow: ["turning.test:7151", "lost.test:7151"]}`)
	for i := range 200 {
		// A TTL of 0 spares the wait for each. The first and the last have 1 s.
		ttl := 0
		if i == 0 || i == 199 {
			ttl = 1
		}
		address := fmt.Sprint("127.0.4.", i+1)
		c.SetRecords("turning.test", "turning.test. 1 CNAME pool.test.",
			fmt.Sprintf("pool.test. %d A %s", ttl, address))
		expect(`echo(s := dial("turning.test", 7151)), s.getpeername()[0]`, "('ok', '"+address+"')")
		if i == 0 {
			expect(`echo(stream := s)`, "ok")
			time.Sleep(time.Second)
		}
	}
	expect(`echo(stream), echo(dial("127.0.4.1", 7151))`, "('ok', 'ok')")
	expect(`dial("lost.test", 7151), dial("127.0.4.201", 7151)`, "('unknown', 'EPERM')")
}

func TestDNSFullBook(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "127.0.5.1:7161", "127.64.41.1:7161")
	c.SetRecords("first.full.test", "first.full.test. 1 A 127.0.5.1")
	for name := range 42 {
		var records []string
		for i := range 200 {
			records = append(records, fmt.Sprintf("n%d.full.test. 1 A 127.64.%[1]d.%d", name, i+1))
		}
		c.SetRecords(fmt.Sprint("n", name, ".full.test"), records...)
	}
	expect := dnsPython(c, `network: {private: true, allow: ["*.full.test:7161"]}`)
	expect(`echo(stream := dial("first.full.test", 7161))`, "ok")
	expect(`len([socket.gethostbyname(f"n{i}.full.test") for i in range(42)])`, "42")
	expect(`dial("127.0.5.1", 7161), echo(stream), echo(dial("127.64.41.1", 7161))`, "('EPERM', 'ok', 'ok')")
	expect(`echo(dial("first.full.test", 7161))`, "ok")
}

func TestDNSBookOutlivesTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	echoHosts(c, "127.0.6.1:7171", "127.0.6.2:7171")
	c.SetRecords("stays.test", "stays.test. 1 A 127.0.6.1")
	c.SetRecords("lapses.test", "lapses.test. 1 A 127.0.6.2")
	expect := dnsPython(c, `network: {allow: ["stays.test:7171", "lapses.test:7171"]}`)
	expect(`count("stays.test"), echo(stream := dial("lapses.test", 7171))`, "(1, 'ok')")
	var books []string
	var book []byte
	c.Until("the book to be saved", func() bool {
		books, _ = filepath.Glob(d.State + "/sandboxes/*/addresses.json")
		if len(books) == 1 {
			book, _ = os.ReadFile(books[0])
		}
		return strings.Contains(string(book), "lapses.test")
	})
	d.Stop(syscall.SIGKILL)
	// In place of a wait of twelve hours.
	soon := time.Now().Add(time.Second)
	book = regexp.MustCompile(`(127\.0\.6\.2","closes":")[^"]*`).ReplaceAll(book,
		[]byte("${1}"+soon.Format(time.RFC3339Nano)))
	c.Must(os.WriteFile(books[0], book, 0o600))
	c.Must(d.Start())
	expect(`any(dial("127.0.6.2", 7171) == "EPERM" or __import__("time").sleep(0.1) for _ in range(300))`, "True")
	expect(`echo(stream), echo(dial("127.0.6.1", 7171)), dial("127.0.6.1", 80)`, "('ok', 'ok', 'ECONNREFUSED')")
	c.Denied(audit.Net, "stays.test:80")
	if e := c.Denied(audit.Net, "lapses.test:7171"); !strings.Contains(e.Reason, "recent lookup") {
		t.Errorf("the denial is %+v", e)
	}
	expect(`echo(dial("lapses.test", 7171))`, "ok")
}
