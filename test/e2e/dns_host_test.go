//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// TestDNSHosts runs again in a rig of its own, whose /etc and /run it may change beside other tests.
func TestDNSHosts(t *testing.T) {
	harness.HostOnly(t)
	const marker = "AGENTD_DNS_RIG"
	if os.Getenv(marker) == "" {
		t.Parallel()
		cmd := exec.Command("/proc/self/exe", "-test.run=^TestDNSHosts$", "-test.timeout=8m",
			fmt.Sprint("-test.short=", testing.Short()))
		ofThisRig := func(v string) bool { return strings.HasPrefix(v, "AGENTD_RIG_") }
		cmd.Env = append(slices.DeleteFunc(os.Environ(), ofThisRig), marker+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
		return
	}
	c := harness.New(t)
	kept := map[string]string{}
	for _, name := range []string{"/etc/passwd", "/etc/group", "/etc/ld.so.cache"} {
		text, err := os.ReadFile(name)
		c.Must(err)
		kept[name] = string(text)
	}
	c.Must(errors.Join(syscall.Mount("tmpfs", "/etc", "tmpfs", 0, "mode=755"),
		syscall.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755")))
	for name, text := range kept {
		dnsPut(c, name, text)
	}
	dnsPut(c, "/etc/hosts", "127.0.0.1 localhost\n")
	harness.Rig.Daemon.Stop(syscall.SIGTERM) // it watches the /etc that was
	c.Must(harness.Rig.Daemon.Start())
	for name, test := range map[string]func(*harness.Case){
		"symlinked resolv.conf": dnsSymlinkedResolvConf, "hosts file": dnsHostsFile,
		"lookup services": dnsLookupServices,
		"dead server":     dnsDeadServer, "slow server": dnsSlowServer, "odd servers": dnsOddServers,
		"search domains": dnsSearchDomains,
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			dnsPut(c, "/etc/resolv.conf", "nameserver "+rig.Nameserver+"\n")
			dnsPut(c, "/etc/nsswitch.conf", "hosts: files dns\n")
			test(c)
		})
	}
}

// dnsPut replaces a file in one step.
func dnsPut(c *harness.Case, path, text string) {
	c.Helper()
	c.Must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".new", []byte(text), 0o644),
		os.Rename(path+".new", path)))
}

func dnsLink(c *harness.Case, path, target string) {
	c.Helper()
	c.Must(errors.Join(os.Symlink(target, path+".new"), os.Rename(path+".new", path)))
}

// dnsServer starts a name server. It hands edit a reply that gives every name the address, and sends
// what is left of it, unless edit returns false.
func dnsServer(c *harness.Case, host, address string, edit func(query, reply *dns.Msg, udp bool) bool) {
	c.Helper()
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{
				&dns.A{
					Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass, Ttl: 3600},
					A:   net.ParseIP(address),
				},
			}
		}
		if _, udp := w.RemoteAddr().(*net.UDPAddr); edit == nil || edit(query, reply, udp) {
			_ = w.WriteMsg(reply)
		}
	})
	udp, err := net.ListenPacket("udp", host+":53")
	c.Must(err)
	tcp, err := net.Listen("tcp", host+":53")
	c.Must(err)
	c.Cleanup(func() {
		udp.Close()
		tcp.Close()
	})
	go dns.ActivateAndServe(nil, udp, handler) //nolint:errcheck // it ends with the socket
	go dns.ActivateAndServe(tcp, nil, handler) //nolint:errcheck // likewise
}

func dnsResolves(s *harness.Shell, name, address string) bool {
	return s.Succeeds("getent hosts " + name + " | grep -wF " + address)
}

func dnsExpect(c *harness.Case, s *harness.Shell, name, address string) {
	c.Helper()
	if !dnsResolves(s, name, address) {
		c.Errorf("%s does not resolve to %s", name, address)
	}
}

// Each answer would last an hour, so each change must empty the cache.
func dnsSymlinkedResolvConf(c *harness.Case) {
	for i := 1; i <= 4; i++ {
		dnsServer(c, fmt.Sprint("127.0.53.", i), fmt.Sprint("127.0.54.", i), nil)
	}
	const stub, other = "/run/systemd/resolve/stub-resolv.conf", "/run/NetworkManager/resolv.conf"
	dnsPut(c, stub, "nameserver 127.0.53.1\n")
	dnsLink(c, "/etc/resolv.conf", ".."+stub)
	s := c.Shell("network: {allow: [moved.test]}")
	dnsExpect(c, s, "moved.test", "127.0.54.1")
	dnsPut(c, stub, "nameserver 127.0.53.2\n")
	dnsExpect(c, s, "moved.test", "127.0.54.2")
	dnsPut(c, other, "nameserver 127.0.53.3\n")
	dnsLink(c, "/etc/resolv.conf", other)
	dnsExpect(c, s, "moved.test", "127.0.54.3")
	dnsPut(c, "/etc/resolv.conf", "nameserver 127.0.53.4\n")
	dnsExpect(c, s, "moved.test", "127.0.54.4")
}

func dnsHostsFile(c *harness.Case) {
	harness.HostOnly(c)
	s := c.Shell(`network: {allow: ["filed.test:7121"]}`, "--allow-read", harness.Rig.Bin)
	prints := func(step, want string) bool {
		return s.Succeeds(probePath(c) + " '" + step + "' | grep -x '" + want + "'")
	}
	for i, change := range []func(text string){
		func(text string) { c.Must(os.WriteFile("/etc/hosts", []byte(text), 0o644)) },
		func(text string) { dnsPut(c, "/etc/hosts", text) },
		func(text string) {
			dnsPut(c, "/run/made/hosts", text)
			dnsLink(c, "/etc/hosts", "../run/made/hosts")
		},
		func(text string) { dnsPut(c, "/run/made/hosts", text) },
		func(text string) {
			c.Must(os.Remove("/etc/hosts"))
			dnsPut(c, "/etc/hosts", text)
		},
	} {
		host := fmt.Sprint("127.0.55.", i+1)
		echoHosts(c, host+":7121")
		if !prints("tcp "+host+":7121", "EPERM") {
			c.Fatalf("%s is open too soon", host)
		}
		change("127.0.0.1 localhost\n" + host + " filed.test\n127.0.55.99 unlisted.test\n")
		c.Until(host+" to open with no query", func() bool { return prints("tcp "+host+":7121", "ok") })
	}
	const ask = "dns udp " + rig.Nameserver
	if !prints(ask+" filed.test A", "NOERROR 1") || !prints(ask+" filed.test AAAA", "NOERROR 0") ||
		!prints(ask+" unlisted.test A", "NXDOMAIN 0") {
		c.Error("DNS does not answer from the file, under the policy")
	}
	if harness.Rig.World.Lookups("filed.test") > 0 {
		c.Error("a name in the file was forwarded")
	}
}

// The sockets are stand-ins that count their callers. The C library that calls nscd's is the real one.
func dnsLookupServices(c *harness.Case) {
	const nscd, resolved = "/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"
	var calls atomic.Int32
	for _, path := range []string{nscd, resolved} {
		c.Must(os.MkdirAll(filepath.Dir(path), 0o755))
		l, err := net.Listen("unix", path)
		c.Must(errors.Join(err, os.Chmod(path, 0o666)))
		defer l.Close()
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				calls.Add(1)
				_, _ = io.CopyN(io.Discard, conn, 1)
				conn.Close()
			}
		}()
	}
	dnsPut(c, "/etc/nsswitch.conf", "hosts: files resolve [!UNAVAIL=return] dns\n")
	const policy = "network: {allow: [ok.test]}\nsockets: {allow: [/run]}"
	s := c.Shell(policy, "--allow-read", harness.Rig.Bin)
	before := calls.Load() // agentd and agentctl may have asked for the user's name
	call := probePath(c) + " 'unix " + resolved + "' | grep -v -x -e EACCES -e EPERM"
	if !s.Succeeds("curl -sS http://ok.test/") || s.Succeeds("getent hosts leak.test") || s.Succeeds(call) {
		c.Error("lookups do not follow the policy")
	}
	if calls.Load() != before || harness.Rig.World.Lookups("leak.test") > 0 {
		c.Error("a lookup left the sandbox")
	}
	c.Denied(audit.DNS, "leak.test")
	for _, path := range []string{nscd, resolved} {
		if e := c.Denied(audit.Socket, path); !e.Quiet {
			c.Errorf("the denial is %+v", e)
		}
	}
	for _, script := range []string{"getent hosts leak.test", call} {
		before = calls.Load()
		c.Plain(script)
		if calls.Load() == before {
			c.Errorf("unconfined, %q reaches no socket either", script)
		}
	}
}

func dnsDeadServer(c *harness.Case) {
	harness.HostOnly(c)
	var alive atomic.Bool
	var dropped atomic.Int32
	dnsServer(c, "127.0.53.1", "127.0.54.1", func(_, _ *dns.Msg, _ bool) bool {
		dropped.Add(1)
		return alive.Load()
	})
	dnsServer(c, "127.0.53.3", "127.0.54.3", nil)
	// Nothing listens on the second.
	dnsPut(c, "/etc/resolv.conf",
		"nameserver 127.0.53.1\nnameserver 127.0.53.2\nnameserver 127.0.53.3\noptions timeout:2\n")
	s := c.Shell(`network: {private: true, allow: ["*.many.test"]}`)
	began := time.Now()
	for i := range 10 {
		dnsExpect(c, s, fmt.Sprint(i, ".many.test"), "127.0.54.3")
	}
	// The first query, and then one at a time to see whether it is back.
	if n, most := int(dropped.Load()), 2+int(time.Since(began)/(2*time.Second)); n == 0 || n > most {
		c.Errorf("the dead server got %d of 20 queries", n)
	}
	alive.Store(true)
	i := 10
	c.Until("the first server to be used again", func() bool {
		i++
		return dnsResolves(s, fmt.Sprint(i, ".many.test"), "127.0.54.1")
	})
}

// A VPN's server knows names that the public one after it does not.
func dnsSlowServer(c *harness.Case) {
	harness.HostOnly(c)
	second := make(chan struct{}, 16)
	dnsServer(c, "127.0.53.1", "127.0.54.1", func(_, _ *dns.Msg, _ bool) bool {
		<-second
		time.Sleep(50 * time.Millisecond)
		return true
	})
	dnsServer(c, "127.0.53.2", "", func(_, reply *dns.Msg, _ bool) bool {
		reply.Rcode, reply.Answer = dns.RcodeNameError, nil
		second <- struct{}{}
		return true
	})
	dnsPut(c, "/etc/resolv.conf", "nameserver 127.0.53.1\nnameserver 127.0.53.2\n")
	expectProbes(c, "network: {allow: [inner.test]}", []probed{{"dns udp 127.0.53.1 inner.test A", "NOERROR 1"}})
}

func dnsOddServers(c *harness.Case) {
	harness.HostOnly(c)
	var datagrams atomic.Int32
	dnsServer(c, "127.0.53.1", "127.0.54.1", func(query, reply *dns.Msg, udp bool) bool {
		if udp {
			datagrams.Add(1)
		}
		switch query.Question[0].Name {
		case "old.odd.test.":
			if query.IsEdns0() != nil {
				reply.Rcode = dns.RcodeFormatError
				reply.Question = nil
				reply.Answer = nil
			}
		case "large.odd.test.": // and never truncated
			reply.Answer = slices.Repeat(reply.Answer, 100)
		case "other.odd.test.":
			reply.Question[0].Name = "another.test."
		case "broken.odd.test.":
			reply.Rcode = dns.RcodeServerFailure
		case "lame.odd.test.": // as from a server that does not recurse
			reply.Answer = nil
			reply.Ns = []dns.RR{
				&dns.NS{Hdr: dns.RR_Header{Name: "test.", Rrtype: dns.TypeNS, Class: dns.ClassINET}, Ns: "ns.test."},
			}
		}
		return true
	})
	const policy, ask = `network: {private: true, allow: ["*.odd.test"]}`, "dns tcp 127.0.53.1 "
	dnsPut(c, "/etc/resolv.conf", "nameserver 127.0.53.1\n")
	expectProbes(c, policy, []probed{
		{ask + "old.odd.test A", "NOERROR 1"}, {ask + "large.odd.test A", "NOERROR 100"},
		{ask + "other.odd.test A", "SERVFAIL 0"}, {ask + "broken.odd.test A", "SERVFAIL 0"},
	})
	dnsPut(c, "/etc/resolv.conf", "nameserver 127.0.53.1\nnameserver "+rig.Nameserver+"\noptions use-vc\n")
	datagrams.Store(0)
	expectProbes(c, policy, []probed{{ask + "broken.odd.test A", "NOERROR 1"}, {ask + "lame.odd.test A", "NOERROR 1"}})
	if datagrams.Load() > 0 {
		c.Error("use-vc was ignored")
	}
}

func dnsSearchDomains(c *harness.Case) {
	harness.HostOnly(c)
	dnsPut(c, "/etc/resolv.conf", "nameserver "+rig.Nameserver+"\nsearch one.test two.test\noptions ndots:5\n")
	c.SetRecords("short.one.test")
	c.SetRecords("short.two.test", "short.two.test. 1 A 127.0.56.1")
	c.SetRecords("long.two.test", "long.two.test. 1 A 127.0.56.2")
	c.SetRecords("svc.ns.one.test", "svc.ns.one.test. 1 A 127.0.56.3")
	c.SetRecords("bare.one.test", `bare.one.test. 1 TXT "no address"`)
	c.SetRecords("bare.two.test", "bare.two.test. 1 A 127.0.56.1")
	c.SetRecords("svc.ns.two.test", "svc.ns.two.test. 1 AAAA ::1") // another host, which the first hides
	echoHosts(c, "127.0.56.1:7131", "127.0.56.2:7131", "127.0.56.3:7131")
	const policy = `network: {allow: [ok.test, "short:7131", "long.two.test:7131", "svc.ns:7131", "bare:7131"]}`
	c.Allowed(policy, "curl -sS http://ok.test/; getent hosts short; getent hosts long; getent hosts svc.ns",
		"--fail-on-denial")
	expectProbes(c, policy, []probed{
		{"tcp short:7131", "ok"}, {"tcp long:7131", "ok"}, {"tcp svc.ns:7131", "ok"},
		{"tcp short.two.test:7131", "unknown"}, // only the alias is allowed
		{"tcp unlisted:7131", "unknown"}, {"tcp bare:7131", "ok"},
		{"dns udp " + rig.Nameserver + " svc.ns AAAA", "NOERROR 1"},
	})
	for _, name := range []string{"ok.test.one.test", "long.one.test", "unlisted.one.test", "unlisted"} {
		if harness.Rig.World.Lookups(name) > 0 {
			c.Errorf("%s left the sandbox", name)
		}
	}
	if !slices.ContainsFunc(c.Events(audit.DNS, audit.Deny, "unlisted"), func(e audit.Event) bool { return !e.Quiet }) {
		c.Error("an unlisted short name was refused only quietly")
	}
	// The long name may be looked up, for other ports. The short one must not lead round its denial.
	const partly = `network: {allow: ["short:7131", short.two.test]`
	expectProbes(c, partly+"}", []probed{{"tcp short.:7131", "ok"}})
	expectProbes(c, partly+`, deny: ["short.two.test:7131"]}`, []probed{{"tcp short.:7131", "unknown"}})
}
