//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestListenOwnServers(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	echoHosts(c, "127.0.0.2:7042")
	f := startLineFeed(c, confinedProbe(c, "", "serve :7041", "serve 127.0.0.1:7042",
		"tcp 127.0.0.1:7041", "tcp [::1]:7041", "udp 127.0.0.1:7041", "udp [::1]:7041", "tcp 0.0.0.0:7041",
		"tcp 127.0.0.1:7042", "tcp 127.0.0.2:7042", "wait"))
	f.expect("ok", "ok", "ok", "ok", "ok", "ok", "ok", "ok", "EPERM") // the last is the same port, but another's socket
	// Other sandboxes are refused it, and programs outside any are not.
	compareProbes(c, "", []probed{
		{"tcp 127.0.0.1:7041", "EPERM"}, {"tcp [::1]:7041", "EPERM"}, {"udp 127.0.0.1:7041", "EPERM"},
		{"udp [::1]:7041", "EPERM"},
	})
}

func TestListenDevServer(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("index.html", "page")
	const fetch = "curl -fsS http://127.0.0.1:7045/ 'http://[::1]:7045/' http://localhost:7045/"
	f := startLineFeed(c, c.Confined("", `python3 -m http.server --bind :: 7045 >/dev/null 2>&1 &
		read -r _; `+fetch+"; echo", "--fail-on-denial"))
	c.Until("the server", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:7045")
		return err == nil && conn.Close() == nil
	})
	if out := c.Plain(fetch); out != "pagepagepage" {
		t.Errorf("from outside, curl printed %q", out)
	}
	fmt.Fprintln(f.input)
	f.expect("pagepagepage")
	if status := c.Wait(f.Cmd); status != 0 {
		t.Errorf("it exited %d:\n%s", status, c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--denied")))
	}
}

// caller is one way in which a test host calls a server in the rig.
type caller struct {
	host     *rig.Host
	network  string
	from, to netip.Addr
}

func callers(h *rig.Host) []caller {
	return []caller{
		{h, "tcp", h.IPv4, h.Rig.IPv4}, {h, "tcp", h.IPv6, h.Rig.IPv6}, {h, "udp", h.IPv4, h.Rig.IPv4},
		{h, "udp", h.IPv6, h.Rig.IPv6},
	}
}

// call waits for the server's echo.
func (p caller) call(port uint16, patience time.Duration) error {
	return p.host.Do(func() error {
		conn, err := net.DialTimeout(p.network, netip.AddrPortFrom(p.to, port).String(), patience)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write([]byte("x"))
		err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(patience)))
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
		return err
	})
}

func TestListenToOtherMachines(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const port = 7051
	friend, stranger := newHost(c), newHost(c)
	everyone := slices.Concat(callers(friend), callers(stranger))
	for _, test := range []struct {
		policy  string
		welcome []caller
	}{
		{`network: {listen: ["*"]}`, everyone}, // which also shows that all of them can get through
		{"", nil},
		{
			fmt.Sprintf(`network: {listen: [%s, "%s"]}`, friend.IPv4, netip.PrefixFrom(friend.IPv6, 64).Masked()),
			callers(friend),
		},
	} {
		f := startLineFeed(c,
			confinedProbe(c, test.policy, "serve :7051", "tcp 127.0.0.1:7051", "udp [::1]:7051", "wait"))
		f.expect("ok", "ok", "ok") // whatever the list, the sandbox reaches itself
		var refused []caller
		for _, p := range everyone {
			if slices.Contains(test.welcome, p) {
				if err := p.call(port, time.Minute); err != nil {
					t.Errorf("%q kept out %s from %s: %v", test.policy, p.network, p.from, err)
				}
				continue
			}
			refused = append(refused, p)
			if err := p.call(port, 100*time.Millisecond); !os.IsTimeout(err) && !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("%q did not refuse %s from %s: %v", test.policy, p.network, p.from, err)
			}
		}
		f.input.Close()
		c.Wait(f.Cmd)
		// A slow server is silent too, so it is the events that show a refusal.
		denials := map[netip.Addr]uint64{}
		for _, e := range c.Events(audit.Net, audit.Deny, "") {
			peer, err := netip.ParseAddr(e.Target)
			c.Must(err)
			denials[peer] += e.Count
		}
		for _, p := range refused {
			if denials[p.from] == 0 {
				t.Errorf("%q recorded too few denials of %s", test.policy, p.from)
			} else {
				denials[p.from]--
			}
		}
	}
}
