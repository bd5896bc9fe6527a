//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// probeLookup asks a server, and returns the code and the number of answers.
func probeLookup(network, server, name, qtype string) (string, error) {
	client := dns.Client{Net: network, Timeout: time.Minute}
	conn, err := client.Dial(net.JoinHostPort(server, "53"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if peer := conn.RemoteAddr().String(); peer != net.JoinHostPort(server, "53") {
		return "connected to " + peer, nil
	}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.StringToType[qtype]), conn)
	if err != nil {
		return "", err
	}
	if reply.Truncated {
		return "truncated", nil
	}
	return fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", len(reply.Answer)), nil
}

func TestDNSToAnyServer(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	var table []probed
	for _, network := range []string{"udp", "tcp"} {
		for _, server := range []string{rig.Nameserver, "127.0.0.99", "::1"} {
			ask := "dns " + network + " " + server
			table = append(table, probed{ask + " Asked.Test A", "NOERROR 1"},
				probed{ask + " leak.test TXT", "NXDOMAIN 0"})
		}
	}
	// On the wire this is one label under test, and no subdomain of any.test.
	table = append(table, probed{"dns udp " + rig.Nameserver + ` leak\.any.test A`, "NXDOMAIN 0"})
	before := harness.Rig.World.Lookups("leak.test")
	expectProbes(c, `network: {private: true, allow: [asked.test, "*.any.test"]}`, table)
	if harness.Rig.World.Lookups("leak.test") != before {
		t.Error("an unlisted name left the sandbox")
	}
	if e := c.Denied(audit.DNS, "leak.test"); e.Process.Exe != probePath(c) || e.Quiet {
		t.Errorf("the denial is %+v", e)
	}
	c.Plain("getent hosts leak.test")
	if harness.Rig.World.Lookups("leak.test") == before {
		t.Error("the name server does not see unconfined lookups either")
	}
}

func TestDNSAnswers(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "127.0.1.1:7101", "127.0.1.2:7101", "127.0.2.200:7101")
	c.SetRecords("alias.test", "edge.test. 1 A 127.0.1.1", "alias.test. 1 CNAME cdn.test.",
		"cdn.test. 1 CNAME edge.test.", "stowaway.test. 1 A 127.0.1.2")
	c.SetRecords("hints.test", "hints.test. 1 HTTPS 1 . ipv4hint=127.0.1.2")
	c.SetRecords("gone.test")
	var many []string
	for i := range 200 {
		many = append(many, fmt.Sprint("many.test. 1 A 127.0.2.", i+1))
	}
	c.SetRecords("many.test", many...)
	const udp, tcp = "dns udp " + rig.Nameserver, "dns tcp " + rig.Nameserver
	expectProbes(c, `network: {allow: ["alias.test:7101", "many.test:7101", "hints.test:7101", "gone.test:7101"]}`,
		[]probed{
			{"tcp gone.test:7101", "unknown"},
			{udp + " alias.test A", "NOERROR 3"},
			{"tcp alias.test:7101", "ok"},
			{"tcp edge.test:7101", "unknown"},
			{udp + " hints.test HTTPS", "NOERROR 0"},
			{"tcp 127.0.1.2:7101", "EPERM"},
			{udp + " many.test A", "truncated"},
			{tcp + " many.test A", "NOERROR 200"},
			{"tcp 127.0.2.200:7101", "ok"},
		})
	if got := c.OK(c.Command(probePath(c), udp+" hints.test HTTPS", "tcp 127.0.1.2:7101")); got != "NOERROR 1\nok\n" {
		t.Errorf("unconfined: %q", got)
	}
}

func TestDNSOpensNothingForOtherSandboxes(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, rig.Site+":7111")
	const policy = `network: {allow: ["shared.test:7111"]}`
	startLineFeed(c, confinedProbe(c, policy, "tcp shared.test:7111", "wait")).expect("ok")
	compareProbes(c, policy, []probed{{"tcp " + rig.Site + ":7111", "EPERM"}})
}
