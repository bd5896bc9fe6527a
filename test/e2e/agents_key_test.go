//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// agentsImpersonate makes a maker's name lead to a server on the rig's loopback, which the user trusts.
func agentsImpersonate(c *harness.Case, name, address string, handler http.Handler) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour), IsCA: true,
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
	c.SetAddresses(name, netip.MustParseAddr(address))
	c.Env = append(c.Env, "SSL_CERT_FILE="+
		c.Write("../maker.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))))
}

func TestAgentsUseAKeyThatTheyDoNotHold(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	for name, maker := range map[string]struct{ host, address, policy string }{
		"claude": {"api.anthropic.com", "127.0.9.1", ""},
		"gemini": {
			"generativelanguage.googleapis.com", "127.0.9.2",
			"credentials: [{env: GEMINI_API_KEY, host: HOST, header: 'x-goog-api-key: {}', " +
				"url_env: GOOGLE_GEMINI_BASE_URL}]",
		},
		"codex": {
			"api.openai.com", "127.0.9.3",
			"credentials: [{env: OPENAI_API_KEY, host: HOST, header: 'Authorization: Bearer {}', url_env: MODEL_URL}]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, script := harness.New(t), agentsScripts[name]
			bin, err := agentsFolder()
			c.Must(err)
			var next atomic.Pointer[string]
			agentsImpersonate(c, maker.host, maker.address, script.serve(&next))
			c.Env = slices.Concat(c.Env, script.env, []string{c.Env[0] + ":" + bin, "SHELL=/bin/bash"})
			c.Env = slices.DeleteFunc(c.Env, func(entry string) bool { return strings.HasSuffix(entry, "=URL") })
			c.Write("../"+script.hooks, "{"+strings.TrimSuffix(script.settings, ",")+"}")
			command := "env;"
			for _, word := range script.command {
				command += " " + strings.Replace(harness.Quote(word), `"URL"`, `"'$MODEL_URL'/v1"`, 1)
			}
			r := c.Do(c.Confined(strings.Replace(maker.policy, "HOST", maker.host, 1), command, "--profile", name))
			if r.Status != 0 || !strings.Contains(r.Out, agentsAnswer) || strings.Contains(r.Out, agentsKey) ||
				next.Load() == nil {
				t.Fatalf("exit status %d:\n%s%s", r.Status, r.Out, r.Err)
			}
			if !slices.ContainsFunc(c.Events(audit.Net, audit.Allow, maker.host), func(e audit.Event) bool {
				return e.Op == audit.OpRequest
			}) {
				t.Error("no request was recorded")
			}
		})
	}
}
