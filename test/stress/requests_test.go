//go:build e2e

package stress

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/rig"
)

// dial connects as root, and starts to send some text.
func (tr *trial) dial(text string) net.Conn {
	tr.Helper()
	conn, err := net.Dial("unix", tr.daemon.Socket)
	tr.Must(err)
	tr.Must(conn.SetDeadline(time.Now().Add(patience)))
	go io.WriteString(conn, text) //nolint:errcheck // the daemon may answer without reading all
	return conn
}

// request returns the status and the body of the answer.
func (tr *trial) request(line, body string) (int, string) {
	tr.Helper()
	conn := tr.dial(fmt.Sprintf("%s HTTP/1.1\r\nHost: agentd\r\nContent-Length: %d\r\n\r\n%s", line, len(body), body))
	defer conn.Close()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	tr.Must(err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // the connection may be reset after it
	return response.StatusCode, string(text)
}

func TestOversizedRequests(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	const create = "POST /v1/sandboxes"
	long := strings.Repeat("x", 4<<20)
	grant := "POST /v1/sandboxes/" + tr.canary.c.Sandbox + "/grant"
	for range size(1, 5) {
		for name, r := range map[string]struct{ line, body string }{
			"a body beyond the limit": {create, `{"name": "` + strings.Repeat(long, 5) + `"}`},
			"a long name":             {create, `{"name": "` + long + `"}`},
			"a long mode":             {create, `{"mode": "` + long + `"}`},
			"a long key":              {create, `{"` + long + `": 1}`},
			"a long number":           {create, `{"pid": 1` + strings.Repeat("0", 4<<20) + `}`},
			"deep nesting":            {create, `{"command": ` + strings.Repeat("[", 4<<20)},
			"many arguments": {
				create, `{"pid": 4194305, "command": [` + strings.Repeat(`"",`, 1<<20) + `""]}`,
			},
			"a long path":           {"GET /v1/sandboxes/" + long, ""},
			"a long grant":          {grant, `{"allow_host": ["` + long + `"]}`},
			"a grant of many rules": {grant, `{"allow_host": [` + strings.Repeat(`"a.test",`, 200_000) + `"?"]}`},
		} {
			if status, answer := tr.request(r.line, r.body); status/100 != 4 || len(answer) > 64<<10 {
				t.Errorf("%s got %d and %d bytes: %.200s", name, status, len(answer), answer)
			}
		}
	}
	tr.end()
}

func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

// Each goes through agentctl, and straight to the daemon, which cannot rely on a client's checks.
func TestOversizedPolicies(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	c := tr.user(rig.UID)
	target := startPuppet(c, c.Command(probeName))
	aliases := "env: {keep: &a0 [A, B]}\n"
	for i := range 40 {
		aliases += fmt.Sprintf("k%d: &a%d [*a%d, *a%[3]d]\n", i, i+1, i)
	}
	for range size(1, 5) {
		for name, text := range map[string]string{
			"a large file":     "#" + strings.Repeat("x", 2<<20),
			"too many rules":   "files:\n  deny:\n" + numbered(20_000, "  - /a/%d\n"),
			"deep nesting":     "files: " + strings.Repeat("[", 500_000),
			"aliases":          aliases,
			"many braces":      `files: {deny: ["/` + strings.Repeat("{a,b}", 100_000) + `"]}`,
			"a long name":      "network: {allow: [" + strings.Repeat("a.", 400_000) + "test]}",
			"too many states":  `files: {deny: ["/**/*a` + strings.Repeat("?", 40) + `"]}`,
			"crossed patterns": "files:\n  deny:\n" + numbered(200, "  - \"/**/*%[1]d*/**/*%[1]d*\"\n"),
		} {
			if r := c.Do(c.Confined(text, "echo started")); r.Status != 125 || r.Out != "" || len(r.Err) > 64<<10 {
				t.Errorf("%s: run exited %d, with %d bytes: %s%.200s", name, r.Status, len(r.Err), r.Out, r.Err)
			}
			body, err := json.Marshal(api.CreateMessage{
				JoinMessage: api.JoinMessage{PID: target.Process.Pid},
				Policy: policy.Spec{
					Policy: "/p.yaml", Files: map[string]string{"/p.yaml": "version: 1\n" + text},
				},
			})
			tr.Must(err)
			status, answer := tr.request("POST /v1/sandboxes", string(body))
			if status != http.StatusUnprocessableEntity || len(answer) > 64<<10 {
				t.Errorf("%s got %d and %d bytes: %.200s", name, status, len(answer), answer)
			}
		}
	}
	target.end()
	tr.end()
}

// One user holds every connection that they may have, each in the middle of a request.
func TestSlowRequests(t *testing.T) {
	t.Parallel()
	tr := newTrial(t).begin("")
	c, other := tr.user(rig.UID), tr.user(rig.OtherUID)
	slow := c.Command("python3", "-uc", `
import os, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
head = b"HTTP/1.1\r\nHost: agentd\r\nContent-Length: 1000\r\n\r\n{"
starts, held = [b"", b"GET /v1/ho", b"POST /v1/sandboxes " + head, b"GET /v1/sandboxes " + head], []
for i in range(2200):
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect(os.environ["AGENTD_SOCKET"])
    try:
        held[-1].send(starts[i % len(starts)])
    except ConnectionError:
        pass
for line in sys.stdin:
    print(0)
`)
	tr.atOnce(2048)
	holder := c.StartShell(slow)
	tr.Until("the connections to be taken", func() bool {
		now, _ := tr.traces() // what is missing counts as 0
		return now["descriptors"] > 500
	})
	for range size(3, 30) {
		tr.works(other)
	}
	c.Must(holder.Process.Kill())
	c.Wait(slow)
	c.Until("the user to be served again", func() bool { return c.Do(c.Ctl("ps")).Status == 0 })
	tr.end()
}
