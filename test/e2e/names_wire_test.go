//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// A wire's ports, beside 80 and 443.
const byName, byAddress = 8000, 8001

// wirePolicy takes the wire's own name and address.
const wirePolicy = `network:
  allow: [%[1]s, "%[1]s:8000", "%[2]s:8001", ok.test, "ok.test:8000", "*.wild.test", "ssh.test:22",
    "192.0.2.0/28:5432", "[2001:db8::/120]:5432"]
  deny: [up.wild.test]`

// streamPlan is what to send over one connection, and how.
type streamPlan struct {
	Port int
	Data []byte
	// Before is sent over an earlier connection of the same socket.
	Before []byte
	// The first write has First bytes and the others Piece, where those are not 0.
	First, Piece, MSS int
	// FastOpen puts the first write in the SYN, and Urgent makes its last byte urgent.
	FastOpen, Urgent bool
	// Lossy has the server drop the data at first.
	Lossy bool
}

func (p streamPlan) String() string {
	return fmt.Sprintf("%d bytes to port %d, first %d, then by %d, MSS %d, fast open %t",
		len(p.Data), p.Port, p.First, p.Piece, p.MSS, p.FastOpen)
}

type streamResult struct {
	Err                       string
	FastOpened, Retransmitted bool
}

// probeStreams carries out the plans on its input.
func probeStreams(name string) error {
	addrs, err := net.LookupHost(name)
	if err != nil {
		return err
	}
	// With a time-out set, the runtime's own signals would interrupt the calls.
	runtime.LockOSThread()
	preemption := unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &preemption, nil); err != nil {
		return err
	}
	for plans, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var plan streamPlan
		if err := plans.Decode(&plan); err != nil {
			return err
		}
		if err := results.Encode(plan.carryOut(netip.MustParseAddr(addrs[0]))); err != nil {
			return err
		}
	}
}

func (p streamPlan) carryOut(addr netip.Addr) (r streamResult) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return streamResult{Err: err.Error()}
	}
	defer unix.Close(fd)
	to, patience := &unix.SockaddrInet4{Addr: addr.As4(), Port: p.Port}, &unix.Timeval{Sec: 60}
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_MAXSEG, p.MSS),
		unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, patience),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, patience))
	if err == nil && p.Before != nil {
		var unspecified unix.RawSockaddr
		err = (streamPlan{Data: p.Before}).send(fd, to)
		if err == nil {
			err = connectRaw(fd, &unspecified)
		}
	}
	if err == nil {
		err = p.send(fd, to)
	}
	if info, _ := unix.GetsockoptTCPInfo(fd, unix.SOL_TCP, unix.TCP_INFO); info != nil {
		const synData = 32
		r.FastOpened, r.Retransmitted = info.Options&synData != 0, info.Total_retrans > 0
	}
	if err != nil {
		r.Err = err.Error()
	}
	return r
}

// send writes the stream, and waits for the server to close.
func (p streamPlan) send(fd int, to unix.Sockaddr) (err error) {
	if !p.FastOpen {
		err = unix.Connect(fd, to)
		to = nil
		if err != nil {
			return err
		}
	}
	if p.Lossy { // the server says when it is ready to lose
		if _, err := unix.Read(fd, make([]byte, 1)); err != nil {
			return err
		}
	}
	flags := 0
	if p.FastOpen {
		flags |= unix.MSG_FASTOPEN
	}
	if p.Urgent {
		flags |= unix.MSG_OOB
	}
	for data, size := p.Data, max(p.First, p.Piece); len(data) > 0; size = p.Piece {
		if size == 0 || size > len(data) {
			size = len(data)
		}
		if size, err = unix.SendmsgN(fd, data[:size], nil, to, flags|unix.MSG_EOR|unix.MSG_NOSIGNAL); err != nil {
			return err
		}
		data = data[size:]
		flags, to = 0, nil // these are for the first piece
	}
	_ = unix.Shutdown(fd, unix.SHUT_WR) // the read tells
	if n, err := unix.Read(fd, make([]byte, 1)); err != nil || n > 0 {
		return err
	}
	return errors.New("the server did not see the end")
}

// wire is a server that keeps what reaches it, with one client inside a sandbox and one outside.
type wire struct {
	c                         *harness.Case
	name                      string
	listeners                 map[int]*net.TCPListener
	confined, plain           *lineFeed
	fastOpened, retransmitted int
}

var enableFastOpen = sync.OnceValue(func() error {
	const clientsAndServersWithoutCookies = "0x607" // in the rig's own network namespace
	return os.WriteFile("/proc/sys/net/ipv4/tcp_fastopen", []byte(clientsAndServersWithoutCookies), 0)
})

func newWire(c *harness.Case, address string) *wire {
	c.Helper()
	c.Must(enableFastOpen())
	w := &wire{c: c, name: "wire-" + address + ".test", listeners: map[int]*net.TCPListener{}}
	c.SetRecords(w.name, w.name+". 3600 A "+address)
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	for _, port := range []int{80, 443, byName, byAddress} {
		l, err := config.Listen(c.Context(), "tcp", address+":"+strconv.Itoa(port))
		c.Must(err)
		c.Cleanup(func() { l.Close() })
		w.listeners[port] = l.(*net.TCPListener)
	}
	w.confined = startLineFeed(c, confinedProbe(c, fmt.Sprintf(wirePolicy, w.name, address), "streams "+w.name))
	w.plain = startLineFeed(c, c.Command(probePath(c), "streams "+w.name))
	return w
}

// send returns what the server got, and whether the client got through. A refusal must not be a time-out.
func (w *wire) send(p streamPlan) (got []byte, passed bool) {
	w.c.Helper()
	got, r := w.exchange(w.confined, p)
	if r.Err == unix.EAGAIN.Error() {
		w.c.Fatalf("%v: the client timed out", p)
	}
	return got, r.Err == ""
}

func (w *wire) sendPlain(p streamPlan) []byte {
	w.c.Helper()
	got, r := w.exchange(w.plain, p)
	if r.Err != "" {
		w.c.Fatalf("%v, unconfined: %s", p, r.Err)
	}
	return got
}

func (w *wire) exchange(client *lineFeed, p streamPlan) (got []byte, r streamResult) {
	w.c.Helper()
	l, served := w.listeners[p.Port], make(chan []byte)
	w.c.Must(l.SetDeadline(time.Time{}))
	go func() {
		if p.Before != nil {
			receive(l, false)
		}
		served <- receive(l, p.Lossy)
	}()
	w.c.Must(json.NewEncoder(client.input).Encode(p))
	w.c.Must(json.Unmarshal([]byte(client.next()), &r))
	if r.FastOpened {
		w.fastOpened++
	}
	if r.Retransmitted {
		w.retransmitted++
	}
	if r.Err != "" { // the refusal may have come before the server had a connection
		w.c.Must(l.SetDeadline(time.Now().Add(time.Second)))
	}
	return <-served, r
}

func receive(l *net.TCPListener, lossy bool) []byte {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil
	}
	defer conn.Close()
	if lossy {
		loseAtFirst(conn)
	}
	var got bytes.Buffer
	if _, err := io.Copy(&got, conn); err == nil {
		_, _ = conn.Write([]byte("."))
	}
	return got.Bytes()
}

// loseAtFirst drops all that arrives until the client has had to send it again.
func loseAtFirst(conn syscall.Conn) {
	raw, _ := conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		dropAll := []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K}}
		_ = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
			&unix.SockFprog{Len: 1, Filter: &dropAll[0]})
		_, _ = unix.Write(int(fd), []byte("."))
		time.Sleep(time.Second)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
	})
}

func connectRaw(fd int, to *unix.RawSockaddr) error {
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(to)), unsafe.Sizeof(*to))
	if errno != 0 {
		return errno
	}
	return nil
}

// reportTo makes failures those of one of the fuzzer's inputs.
func (w *wire) reportTo(t testing.TB) {
	c := *w.c
	c.TB = t
	w.c = &c
	w.confined.c = &c
	w.plain.c = &c
}
