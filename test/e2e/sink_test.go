//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const (
	sinkTLS   = "tls: {ca: ca.pem, cert: client.pem, key: client.key, server_name: server.test}"
	sinkToken = "Bearer dummy-token-51c9"
)

// shipper is a daemon with sinks.
type shipper struct {
	*harness.Case
	daemon *rig.Daemon
}

func newShipper(t *testing.T) *shipper {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	s := &shipper{c, harness.Rig.NewDaemon("sinks-" + filepath.Base(c.Home))}
	t.Cleanup(func() {
		if t.Failed() {
			said, _ := os.ReadFile(s.daemon.Log)
			t.Logf("this daemon said:\n%s", said)
		}
		s.Must(s.daemon.Teardown())
	})
	sinkCertificates(s.Case)
	s.Must(os.Chmod(s.Write("headers", "# for the Collector\nAuthorization: "+sinkToken+"\n"), 0o600))
	return s
}

func (s *shipper) configure(sinks ...string) {
	s.Write("agentd.yaml", "sinks:\n- {"+strings.Join(sinks, "}\n- {")+"}\n")
}

func (s *shipper) start() { s.Must(s.daemon.Start("--config", s.Workspace+"/agentd.yaml")) }

func (s *shipper) run(script string) {
	s.Helper()
	cmd := s.Confined("", script)
	cmd.Env = append(cmd.Env, "AGENTD_SOCKET="+s.daemon.Socket)
	s.OK(cmd)
}

// work makes some hundreds of records.
func (s *shipper) work(name string) {
	s.run("for i in $(seq 300); do : >" + name + "$i; done; ! cat ../.ssh/id_ed25519")
}

func (s *shipper) lines() []string { return probeLines(auditText(s.Case, s.daemon)) }

// noted waits for an event about a sink, and returns its line.
func (s *shipper) noted(op, sink string) (line string) {
	s.Helper()
	s.Until(op+" of "+sink, func() bool {
		for line = range strings.Lines(auditText(s.Case, s.daemon)) {
			if strings.Contains(line, fmt.Sprintf(`"op":%q,"verdict":"info","target":%q`, op, sink)) {
				return true
			}
		}
		return false
	})
	return line
}

// saved waits for a sink's cursor to reach a record.
func (s *shipper) saved(sink string, seq int) {
	s.Helper()
	s.Until("the cursor of "+sink, func() bool {
		var cursor struct{ Seq int }
		data, _ := os.ReadFile(s.daemon.State + "/sinks/" + sink + ".json")
		return json.Unmarshal(data, &cursor) == nil && cursor.Seq >= seq
	})
}

// arrived waits for n records, of either format, and returns the first copy of each. Those must be in order.
func (s *shipper) arrived(r *sinkReceiver, n int) (first []sinkRow) {
	s.Helper()
	s.Until(fmt.Sprint(n, " records at ", r.command[0]), func() bool {
		time.Sleep(50 * time.Millisecond)
		first = nil
		for _, row := range r.rows() {
			var body struct {
				Seq      int
				Metadata struct{ Sequence int }
			}
			s.Must(json.Unmarshal([]byte(row.Body), &body))
			if seq := body.Seq + body.Metadata.Sequence; seq == len(first)+1 {
				first = append(first, row)
			} else if seq == 0 || seq > len(first) {
				s.Fatalf("after record %d, %s got %s", len(first), r.command[0], row.Body)
			}
		}
		return len(first) >= n
	})
	return first[:n]
}

func TestSinksGetEveryRecordThroughOutagesAndCrashes(t *testing.T) {
	s := newShipper(t)
	receivers := map[string]*sinkReceiver{
		"tcp": newRsyslog(s.Case, false), "tls": newRsyslog(s.Case, true), "otlp": newCollector(s.Case, ""),
	}
	s.configure("type: syslog, name: tcp, address: 'tcp://"+receivers["tcp"].address+"'",
		"type: syslog, name: tls, address: 'tls://"+receivers["tls"].address+"', "+sinkTLS,
		"type: otlp, headers_file: headers, address: 'https://"+receivers["otlp"].address+"', "+sinkTLS)
	for _, r := range receivers {
		r.start()
	}
	s.start()
	s.work("a")
	before := len(s.lines())
	for name, r := range receivers {
		s.saved(name, before)
		s.Must(r.cmd.Process.Signal(syscall.SIGSTOP))
	}
	// These records get as far as the receivers' socket buffers, and die with them.
	s.work("b")
	for name, r := range receivers {
		r.kill()
		s.noted("sink_down", name)
	}
	s.work("c")
	s.daemon.Stop(syscall.SIGKILL)
	s.start()
	s.work("d")
	for _, r := range receivers {
		r.start()
	}
	for name, r := range receivers {
		s.noted("sink_up", name)
		s.arrived(r, len(s.lines()))
	}
	// A clean stop ships its own record too.
	s.daemon.Stop(syscall.SIGTERM)

	lines := s.lines()
	if len(lines) < 1200 || !strings.Contains(lines[len(lines)-1], `"op":"stop"`) {
		t.Fatalf("the log has %d records, and ends with %s", len(lines), lines[len(lines)-1])
	}
	for name, r := range receivers {
		for i, row := range s.arrived(r, len(lines)) {
			var e audit.Event
			s.Must(json.Unmarshal([]byte(lines[i]), &e))
			ok := row.Body == lines[i] && row.Time.Equal(e.Time)
			if e.Verdict == audit.Deny && !e.Quiet {
				ok = ok && slices.Contains([]string{"warning", "Warn"}, row.Severity)
			}
			if name == "otlp" {
				ok = ok && row.Attributes.Seq == e.Seq && row.Attributes.Target == e.Target &&
					row.Resource["host.name"] == e.Host &&
					row.Resource["service.name"] == "agentd" && slices.Equal(row.Authorization, []string{sinkToken})
			} else {
				ok = ok && row.Facility == "authpriv" && row.Host == e.Host && row.App == "agentd" &&
					row.ID == string(e.Kind)
			}
			if !ok {
				t.Fatalf("%s got %+v for %s", name, row, lines[i])
			}
		}
		if slices.ContainsFunc(r.rows()[before:], func(row sinkRow) bool {
			return slices.Contains(lines[:before], row.Body)
		}) {
			t.Errorf("%s was sent records again from before its saved cursor", name)
		}
	}
}

func TestSinksKeepHostileTextWithinItsRecord(t *testing.T) {
	s := newShipper(t)
	plain := newRsyslog(s.Case, false)
	ocsf := newRsyslog(s.Case, false)
	collector := newCollector(s.Case, "")
	s.configure("type: syslog, address: 'tcp://"+plain.address+"'",
		"type: syslog, name: ocsf, format: ocsf, address: 'tcp://"+ocsf.address+"'",
		"type: otlp, compression: none, address: 'https://"+collector.address+"/v1/logs', "+sinkTLS)
	for _, r := range []*sinkReceiver{plain, ocsf, collector} {
		r.start()
	}
	s.start()
	// The second path's record is far longer than rsyslog takes: JSON spells each \x01 with six bytes.
	s.run(harness.Python(`import os
open(b'x\n30 <84>1 - - agentd - - - forged\n"}\x1b[2J\x7f\xff\xe2\x80\xae\\', 'w')
deep = '/'.join(['\x01' * 250] * 12)
os.makedirs(deep)
open(deep + '/end', 'w')`))
	lines := s.lines()
	wantText(s.Case, strings.Join(lines, "\n"), "forged", `\u0001/end"`)
	plainRows := s.arrived(plain, len(lines))
	ocsfRows := s.arrived(ocsf, len(lines))
	shortened := 0
	for i, row := range s.arrived(collector, len(lines)) {
		digest := fmt.Sprintf("%x", sha256.Sum256([]byte(lines[i])))
		if row.Body != lines[i] || strings.ContainsAny(row.Attributes.Target, "\n\x01\x1b\x7f\u202e") {
			t.Errorf("the Collector got %+v for %s", row, lines[i])
		}
		wantText(s.Case, ocsfRows[i].Body, `"uid":"`+digest+`"`)
		if len(lines[i]) > 8096 {
			shortened++
			wantText(s.Case, plainRows[i].Body, "…", `"sha256":"`+digest+`"`)
		} else if len(lines[i]) < 7900 && plainRows[i].Body != lines[i] {
			t.Errorf("rsyslog got %s for %s", plainRows[i].Body, lines[i])
		}
	}
	if shortened == 0 {
		t.Error("no record was too long for rsyslog")
	}
}

// Records must wait while either side distrusts the other. In TLS 1.3 a client hears that its
// certificate was refused only after it has begun to write.
func TestSinksWaitOutBadCertificatesUntilAReload(t *testing.T) {
	s := newShipper(t)
	receivers := map[string]*sinkReceiver{
		"syslog": newRsyslog(s.Case, true), "otlp": newCollector(s.Case, `"max_request_body_size": 20000,`),
	}
	schemes := map[string]string{"syslog": "tls", "otlp": "https"}
	var bad, good, names []string
	for kind, r := range receivers {
		r.start()
		entry := fmt.Sprintf("type: %s, address: '%s://%s', ", kind, schemes[kind], r.address)
		if kind == "otlp" {
			entry += "headers_file: headers, "
		}
		for fault, tls := range map[string]string{
			"":      strings.ReplaceAll(sinkTLS, "client.", "other."),
			"-ca":   strings.ReplaceAll(sinkTLS, "ca.pem", "other.pem"),
			"-name": strings.ReplaceAll(sinkTLS, "server.test", "other.test"),
		} {
			bad, names = append(bad, entry+tls+", name: "+kind+fault), append(names, kind+fault)
		}
		good = append(good, entry+sinkTLS)
	}
	s.configure(bad...)
	s.start()
	s.work("a")
	for _, name := range names {
		line := s.noted("sink_down", name)
		if strings.Contains(name, "-") {
			wantText(s.Case, line, "certificate")
		}
	}
	for kind, r := range receivers {
		if rows := r.rows(); len(rows) > 0 {
			t.Errorf("%s got %+v", kind, rows[0])
		}
	}
	s.configure(good...)
	s.Must(syscall.Kill(s.daemon.PID(), syscall.SIGHUP))
	for kind, r := range receivers {
		s.arrived(r, len(s.lines())) // more than the Collector takes in one request
		s.noted("sink_up", kind)
	}
	said, err := os.ReadFile(s.daemon.Log)
	s.Must(err)
	if strings.Contains(string(said)+auditText(s.Case, s.daemon), "dummy-token") {
		t.Error("a header's secret was logged")
	}
}
