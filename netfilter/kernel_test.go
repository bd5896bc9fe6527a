package netfilter

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

const isolatedVariable = "AGENTD_TEST_ISOLATED"

// ownCgroup returns the folder of this process's cgroup, and its depth.
func ownCgroup(t *testing.T) (dir string, depth int) {
	text, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	_, name, _ := strings.Cut(strings.TrimSpace(string(text)), "0::")
	name = strings.TrimSuffix(name, "/")
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(mount + name + "/cgroup.controllers"); err == nil {
			return mount + name, strings.Count(name, "/")
		}
	}
	t.Skip("no cgroup of version 2 is mounted")
	return "", 0
}

// runIsolated runs the calling test again, in a user and a network namespace of its own and below the root cgroup.
func runIsolated(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("ip"); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if dir, depth := ownCgroup(t); depth == 0 {
		child, err := os.MkdirTemp(dir, "netfilter-test-")
		if err != nil {
			t.Skipf("this process is in the root cgroup, and cannot make another: %v", err)
		}
		defer os.Remove(child) //nolint:errcheck // an empty cgroup does no harm
		group, err := os.Open(child)
		must(t, err)
		defer group.Close()
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(group.Fd())
	}
	output, err := cmd.CombinedOutput()
	switch {
	case cmd.Process == nil:
		t.Skipf("cannot make a user and a network namespace: %v", err)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	case bytes.Contains(output, []byte("--- SKIP")):
		t.Skipf("%s", output)
	}
}

// host is a network namespace whose only link leads nowhere. The test's own cgroup plays the sandbox.
type host struct {
	*testing.T
	table    *Table
	cgroup   uint64
	refused  chan Refusal
	restored chan string
}

// onHost runs a test with a table that has been started.
func onHost(t *testing.T, test func(*host)) {
	if os.Getenv(isolatedVariable) == "" {
		runIsolated(t)
		return
	}
	if _, err := dial(); err != nil {
		t.Skipf("nftables cannot be used in a user namespace here: %v", err)
	}
	setUp := exec.Command("ip", "-batch", "-")
	setUp.Stdin = strings.NewReader(`link set lo up
link add near type veth peer name far
link set far up
link set near up
address add 192.0.2.1/24 dev near
address add 2001:db8::1/64 dev near nodad
`)
	if output, err := setUp.CombinedOutput(); err != nil {
		t.Skipf("cannot make a veth pair with IPv4 and IPv6: %v: %s", err, output)
	}
	dir, depth := ownCgroup(t)
	var own, parent unix.Stat_t
	must(t, errors.Join(unix.Stat(dir, &own), unix.Stat(filepath.Dir(dir), &parent)))
	h := &host{T: t, cgroup: own.Ino, refused: make(chan Refusal, 100), restored: make(chan string, 100)}
	h.table = New(Config{
		Name: "test", Tree: Cgroup{parent.Ino, depth - 1}, Own: Cgroup{own.Ino, depth},
		Restored: func(why string) { h.restored <- why },
		Failed:   func(err error) { t.Errorf("the table failed: %v", err) },
		Lost:     func(count uint64) { t.Errorf("%d refusals were lost", count) },
		Strays:   func(uint64) {},
	})
	h.table.Start()
	must(t, h.table.Err())
	test(h)
	if len(h.restored) > 0 {
		t.Errorf("the table had to be restored: %s", <-h.restored)
	}
}

func (h *host) add(hosts ...string) *Sandbox {
	return h.table.Add(h.cgroup, 0, allowing(h.T, hosts...), nil, Reporter{Refused: func(r Refusal) { h.refused <- r }})
}

// expect sends a datagram to each address.
func (h *host) expect(allowed bool, addresses ...string) {
	h.Helper()
	for _, to := range addresses {
		conn, err := net.Dial("udp", to)
		must(h.T, err)
		_, err = conn.Write(nil)
		conn.Close()
		if allowed && err != nil || !allowed && !errors.Is(err, unix.EPERM) {
			h.Errorf("a datagram to %s: got %v, want allowed: %t", to, err, allowed)
		}
	}
}

var udp53 = []policy.Ports{{UDP: true, Low: 53, High: 53}}

func TestTheKernelJudgesByThePolicy(t *testing.T) {
	onHost(t, func(h *host) {
		h.expect(false, "192.0.2.9:100", "127.0.0.1:100") // the sandbox is not yet known
		s := h.add("udp://192.0.2.8/30:100-110", "udp://[2001:db8::9]:100", "192.0.2.20:100")
		h.expect(true, "192.0.2.8:100", "192.0.2.11:110", "[2001:db8::9]:100", "127.0.0.1:100")
		h.expect(false, "192.0.2.12:100", "192.0.2.8:99", "192.0.2.8:111", "[2001:db8::a]:100", "192.0.2.20:100")

		open := map[netip.Addr][]policy.Ports{netip.MustParseAddr("192.0.2.30"): udp53}
		s.Change(allowing(t, "udp://192.0.2.12:100"), open)
		h.expect(true, "192.0.2.12:100", "192.0.2.30:53")
		h.expect(false, "192.0.2.8:100", "[2001:db8::9]:100")
	})
}

func TestOpenAndClose(t *testing.T) {
	onHost(t, func(h *host) {
		s, addr := h.add(), netip.MustParseAddr("192.0.2.9")
		other := h.table.Add(h.cgroup+1<<40, 0, allowing(t), nil, Reporter{})
		other.Open(addr, udp53)
		h.expect(false, "192.0.2.9:53")
		s.Open(addr, udp53)
		s.Open(addr, []policy.Ports{{UDP: true, Low: 54, High: 54}})
		other.Close(addr)
		h.expect(true, "192.0.2.9:53", "192.0.2.9:54")
		s.Close(addr)
		h.expect(false, "192.0.2.9:53", "192.0.2.9:54")
	})
}

func TestRefusalsAreReported(t *testing.T) {
	onHost(t, func(h *host) {
		h.add()
		h.expect(false, "[2001:db8::9]:53")
		if _, err := net.DialTimeout("tcp", "192.0.2.9:80", 10*time.Second); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("a connection: got %v, want it refused at once", err)
		}
		h.table.Sync()
		var got []string
		for len(h.refused) > 0 {
			got = append(got, fmt.Sprint(<-h.refused))
		}
		if want := []string{"{[2001:db8::9]:53 true}", "{192.0.2.9:80 false}"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestARemovedTableComesBack(t *testing.T) {
	onHost(t, func(h *host) {
		h.add("udp://192.0.2.8:100").Open(netip.MustParseAddr("192.0.2.9"), udp53)
		must(t, Remove("test"))
		<-h.restored
		h.expect(true, "192.0.2.8:100", "192.0.2.9:53")
		h.expect(false, "192.0.2.9:100")
	})
}

func TestLeaveSweepsAndKeepsTheTable(t *testing.T) {
	onHost(t, func(h *host) {
		h.add("udp://192.0.2.8:100").Remove()
		h.table.Leave()
		h.expect(false, "192.0.2.8:100")
		c, err := dial()
		must(t, err)
		sets, err := c.GetSets(inet("test"))
		if err != nil || len(sets) != 3 {
			t.Errorf("got %d sets, want only the three fixed ones: %v", len(sets), err)
		}
		must(t, Remove("test"))
		h.expect(true, "192.0.2.8:100")
	})
}

func TestSocketsAreListedAndDestroyed(t *testing.T) {
	onHost(t, func(h *host) {
		h.add()
		err := TryDestroy()
		if errors.Is(err, unix.EOPNOTSUPP) {
			t.Skip(err)
		}
		must(t, err)
		listener, err := net.Listen("tcp", "[::1]:0")
		must(t, err)
		defer listener.Close()
		conn, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		defer conn.Close()
		if others, err := Sockets(h.cgroup + 1<<40); err != nil || len(others) > 0 {
			t.Errorf("another cgroup has %v: %v", others, err)
		}
		sockets, err := Sockets(h.cgroup)
		must(t, err)
		i := slices.IndexFunc(sockets, func(s Socket) bool { return s.Local.String() == conn.LocalAddr().String() })
		if i < 0 {
			t.Fatalf("%s is not among %v", conn.LocalAddr(), sockets)
		}
		stale := sockets[i]
		stale.Cookie += 1 << 40
		must(t, Destroy(stale))
		_, err = conn.Write([]byte("still open"))
		must(t, err)
		must(t, Destroy(sockets[i]))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNABORTED) {
			t.Errorf("after Destroy: got %v", err)
		}
		must(t, Destroy(sockets[i])) // it is gone
	})
}
