//go:build e2e

package e2e

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agentd/agentd/test/internal/harness"
)

// agentsFolder shows the users what test/agents has installed. The mount is over a system folder,
// where a global install would be, and ends with the rig's namespace.
var agentsFolder = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	installed := filepath.Join(cache, "agentd/agents")
	if _, missing := os.Stat(filepath.Join(installed, "installed")); err != nil || missing != nil {
		return "", fmt.Errorf("run test/agents first: %w", cmp.Or(err, missing))
	}
	return "/usr/src/node_modules/.bin", syscall.Mount(installed, "/usr/src", "", syscall.MS_BIND, "")
})

// installAgents puts them on the user's PATH, and returns their folder.
func installAgents(c *harness.Case) string {
	c.Helper()
	bin, err := agentsFolder()
	c.Must(err)
	c.Env = append(c.Env, c.Env[0]+":"+bin, "SHELL=/bin/bash")
	return bin
}

// startAgentOnTTY gives a command a screen, on which "ended with STATUS" follows it.
func startAgentOnTTY(c *harness.Case, command ...string) *tty {
	c.Helper()
	shell := []string{"TERM=xterm-256color", "sh", "-c", `stty rows 50 cols 150; "$@"; echo "ended with $?"`, "-"}
	return startOnTTY(c, c.Command("env", append(shell, command...)...))
}

const (
	modelAnswer = "all-done"
	modelKey    = "dummy-key-for-the-scripted-model"
)

// toolCall is one that a model makes.
type toolCall struct {
	name      string
	arguments map[string]string
}

// dialect is how one maker's models speak.
type dialect struct {
	// shell is the tool for a command, and command its argument for that.
	shell, command string
	// result is in a request once for each call that has been answered.
	result string
	// call and answer return server-sent events.
	call   func(id, name, arguments string) []string
	answer []string
}

func (d dialect) run(command string) toolCall {
	return toolCall{d.shell, map[string]string{d.command: command}}
}

func asJSON[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func claudeSays(id, block, delta, stop string) []string {
	return []string{
		`{"type":"message_start","message":{"id":"msg_` + id + `","type":"message","role":"assistant",` +
			`"model":"m","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

func codexSays(item string) []string {
	return []string{
		`{"type":"response.created","response":{"id":"r"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"r"}}`,
	}
}

func geminiSays(part string) []string {
	return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}]}`}
}

var dialects = map[string]dialect{
	"claude": {
		shell: "Bash", command: "command", result: `"type":"tool_result"`,
		call: func(id, name, arguments string) []string {
			return claudeSays(id, fmt.Sprintf(`{"type":"tool_use","id":"toolu_%s","name":%q,"input":{}}`, id, name),
				`{"type":"input_json_delta","partial_json":`+asJSON(arguments)+`}`, "tool_use")
		},
		answer: claudeSays("end", `{"type":"text","text":""}`,
			`{"type":"text_delta","text":"`+modelAnswer+`"}`, "end_turn"),
	},
	"codex": {
		shell: "exec_command", command: "cmd", result: `"type":"function_call_output"`,
		call: func(id, name, arguments string) []string {
			const item = `{"type":"function_call","call_id":"c%s","name":%q,"arguments":%s}`
			return codexSays(fmt.Sprintf(item, id, name, asJSON(arguments)))
		},
		answer: codexSays(`{"type":"message","role":"assistant","id":"m",` +
			`"content":[{"type":"output_text","text":"` + modelAnswer + `"}]}`),
	},
	"gemini": {
		shell: "run_shell_command", command: "command", result: `"functionResponse"`,
		call: func(_, name, arguments string) []string {
			return geminiSays(fmt.Sprintf(`{"functionCall":{"name":%q,"args":%s}}`, name, arguments))
		},
		answer: geminiSays(`{"text":"` + modelAnswer + `"}`),
	},
}

// model makes its calls in turn, and then answers. It takes only requests with its key.
type model struct {
	dialect
	calls []toolCall

	mu sync.Mutex
	// heard has, for each call that was answered, the request that brought its result first.
	heard []string
	// paths are those of all requests.
	paths []string
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	body := string(raw)
	if !strings.Contains(fmt.Sprint(r.Header), modelKey) {
		http.Error(w, "no key", http.StatusBadRequest)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.paths = append(m.paths, r.URL.Path)
	if r.Header.Get("Upgrade") != "" { // Codex then does without a WebSocket
		w.WriteHeader(http.StatusUpgradeRequired)
		return
	}
	if r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	events := m.answer
	done := strings.Count(body, m.result)
	if strings.Contains(body, `"name":"`+m.shell+`"`) {
		if done > len(m.heard) {
			m.heard = append(m.heard, body)
		}
		if done < len(m.calls) {
			events = m.call(fmt.Sprint(done), m.calls[done].name, asJSON(m.calls[done].arguments))
		}
	} else { // the agent asks for a title, or the like
		events = strings.Split(strings.ReplaceAll(strings.Join(events, "\n"), modelAnswer, "{}"), "\n")
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		if rest, typed := strings.CutPrefix(event, `{"type":"`); typed {
			name, _, _ := strings.Cut(rest, `"`)
			fmt.Fprintf(w, "event: %s\n", name)
		}
		fmt.Fprintf(w, "data: %s\n\n", event)
	}
}

// after returns all that the model knew once a call, from 0, had been answered.
func (m *model) after(call int) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if call >= len(m.heard) {
		return ""
	}
	return m.heard[call]
}

func (m *model) wasAsked(inPath string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.paths, func(path string) bool { return strings.Contains(path, inPath) })
}

// impersonate makes some names lead to a server on the rig's loopback, which the user trusts besides the rig's site.
func impersonate(c *harness.Case, address string, handler http.Handler, names ...string) {
	c.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: names, NotAfter: time.Now().Add(time.Hour), IsCA: true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	c.Must(err)
	listener, err := net.Listen("tcp", address+":443")
	c.Must(err)
	server := &http.Server{
		Handler:   handler,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}},
	}
	go server.ServeTLS(listener, "", "") //nolint:errcheck // it ends with the test
	c.Cleanup(func() { server.Close() })
	for _, name := range names {
		c.SetAddresses(name, netip.MustParseAddr(address))
	}
	site, err := os.ReadFile(harness.Rig.World.CertFile)
	c.Must(err)
	own := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	file := c.Write("../maker.pem", string(site)+string(own))
	c.Env = append(c.Env, "SSL_CERT_FILE="+file, "NODE_EXTRA_CA_CERTS="+file)
}
