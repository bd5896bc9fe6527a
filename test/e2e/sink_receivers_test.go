//go:build e2e

package e2e

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// sinkRow is a message as a receiver understood it.
type sinkRow struct {
	Time           time.Time
	Severity, Body string
	// From rsyslog.
	Facility, Host, App, ID string
	// From the Collector.
	Resource      map[string]string
	Authorization []string
	Attributes    struct {
		Seq    uint64 `json:"agentd.seq"`
		Target string `json:"agentd.target"`
	}
}

// sinkReceiver is a real log server, which writes a sinkRow a line to a file.
type sinkReceiver struct {
	c             *harness.Case
	address, file string
	command       []string
	cmd           *exec.Cmd
}

// Ports below the ephemeral ones stay free while a receiver is down.
var sinkPorts atomic.Int32

func newSinkReceiver(c *harness.Case) (r *sinkReceiver, port int32) {
	port = 16500 + sinkPorts.Add(1)
	return &sinkReceiver{
		c: c, address: fmt.Sprint("127.0.0.1:", port), file: c.Write(fmt.Sprint("rows-", port), ""),
	}, port
}

// newRsyslog has the default limit on a message's size. With TLS, it demands a client certificate.
func newRsyslog(c *harness.Case, secure bool) *sinkReceiver {
	r, port := newSinkReceiver(c)
	global, driver := "", ""
	if secure {
		global = fmt.Sprintf(
			`global(defaultNetstreamDriverCAFile="%[1]s/ca.pem" defaultNetstreamDriverCertFile="%[1]s/server.pem"
			defaultNetstreamDriverKeyFile="%[1]s/server.key")`, c.Workspace)
		driver = `streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="x509/name" ` +
			`permittedPeer="client.test"`
	}
	config := c.Write(fmt.Sprint("rsyslog-", port), fmt.Sprintf(`%s
		module(load="imtcp" %s)
		template(name="row" type="list" option.jsonf="on") {
			property(outname="Time" name="timereported" dateFormat="rfc3339" format="jsonf")
			property(outname="Severity" name="syslogseverity-text" format="jsonf")
			property(outname="Facility" name="syslogfacility-text" format="jsonf")
			property(outname="Host" name="hostname" format="jsonf")
			property(outname="App" name="app-name" format="jsonf")
			property(outname="ID" name="msgid" format="jsonf")
			property(outname="Body" name="msg" format="jsonf")
		}
		ruleset(name="agentd") { action(type="omfile" file=%q template="row") }
		input(type="imtcp" address="127.0.0.1" port="%d" ruleset="agentd")
		`, global, driver, r.file, port))
	program, _ := exec.LookPath("rsyslogd")
	r.command = []string{cmp.Or(program, "/usr/sbin/rsyslogd"), "-n", "-i", "NONE", "-f", config}
	return r
}

// newCollector demands TLS with a client certificate. More is added to its HTTP settings.
func newCollector(c *harness.Case, more string) *sinkReceiver {
	r, _ := newSinkReceiver(c)
	r.command = []string{rig.Built("collector"), fmt.Sprintf(`{"protocols": {"http": {
		"endpoint": %q, "include_metadata": true, %s
		"tls": {"cert_file": "%[3]s/server.pem", "key_file": "%[3]s/server.key", "client_ca_file": "%[3]s/ca.pem"}}}}`,
		r.address, more, c.Workspace)}
	return r
}

func (r *sinkReceiver) start() {
	r.c.Helper()
	out, err := os.OpenFile(r.file, os.O_WRONLY|os.O_APPEND, 0)
	r.c.Must(err)
	defer out.Close()
	_, err = out.WriteString("\n") // a killed receiver may have left half a line
	r.c.Must(err)
	r.cmd = exec.Command(r.command[0], r.command[1:]...)
	r.cmd.Stdout = out
	r.cmd.Stderr = out
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r.c.Start(r.cmd)
	r.c.Until(r.command[0]+" to listen", func() bool {
		conn, err := net.Dial("tcp", r.address)
		return err == nil && conn.Close() == nil
	})
}

func (r *sinkReceiver) kill() {
	r.c.Must(r.cmd.Process.Kill())
	r.c.Wait(r.cmd)
}

// rows leaves out the receiver's own messages.
func (r *sinkReceiver) rows() (rows []sinkRow) {
	data, err := os.ReadFile(r.file)
	r.c.Must(err)
	for line := range strings.Lines(string(data)) {
		var row sinkRow
		if json.Unmarshal([]byte(line), &row) == nil {
			rows = append(rows, row)
		}
	}
	return rows
}

// sinkCertificates writes an authority, "ca", and its "server" and "client"; and "other", which is its own.
func sinkCertificates(c *harness.Case) {
	var ca *x509.Certificate
	var caKey *ecdsa.PrivateKey
	for i, name := range []string{"other", "ca", "server", "client"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		c.Must(err)
		template := &x509.Certificate{
			SerialNumber: big.NewInt(int64(i + 1)), Subject: pkix.Name{CommonName: name + ".test"},
			DNSNames:  []string{name + ".test"},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: i < 2,
			BasicConstraintsValid: true,
		}
		if template.IsCA {
			ca, caKey = template, key
		}
		der, err := x509.CreateCertificate(rand.Reader, template, ca, &key.PublicKey, caKey)
		c.Must(err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		c.Must(err)
		c.Write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		c.Must(os.Chmod(c.Write(name+".key",
			string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))), 0o600))
	}
}
