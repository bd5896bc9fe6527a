package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/cgroup"
	"github.com/agentd/agentd/internal/proc"
)

// Name is that of the broker's program, which lies beside agentd.
const Name = "agentd-broker"

const (
	requestTimeout = 30 * time.Second
	logName        = "broker.log"
)

// Identity is whom a broker acts as.
type Identity struct {
	UID, GID uint32
	Groups   []uint32
	// Own is a uid that nothing else runs as.
	Own uint32
}

// socketIn returns the address of the control socket in dir, however long dir's path is.
func socketIn(dir *os.File) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixpacket", Name: "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())) + "/broker.sock"}
}

// Program is the broker's file. It stays open, so that a daemon goes on starting brokers of its own
// version while it is being upgraded.
type Program struct{ file *os.File }

// OpenProgram finds it.
func OpenProgram() (Program, error) {
	self, err := os.Executable()
	if err != nil {
		return Program{}, err
	}
	file, err := os.Open(filepath.Join(filepath.Dir(self), Name))
	if err != nil {
		return Program{}, fmt.Errorf("%w; install %s in the same folder as agentd", err, Name)
	}
	return Program{file}, nil
}

// File returns the open file, for the program's other roles.
func (p Program) File() *os.File { return p.file }

// Start starts a broker in the cgroup own for the processes of work, with its socket in dir, which
// only root may enter. The broker waits for its [Config], in JSON, on the pipe that is returned.
func (p Program) Start(dir string, who Identity, own, work cgroup.Group) (config io.WriteCloser, err error) {
	var folder, group, kill, log *os.File
	for _, f := range []struct {
		file  **os.File
		name  string
		flags int
	}{
		{&folder, dir, os.O_RDONLY}, {&group, string(own), os.O_RDONLY},
		{&kill, work.File("cgroup.kill"), os.O_WRONLY}, {&log, filepath.Join(dir, logName), os.O_WRONLY | os.O_CREATE},
	} {
		if *f.file, err = os.OpenFile(f.name, f.flags, 0o600); err != nil {
			return nil, err
		}
		defer (*f.file).Close()
	}
	listener, err := net.ListenUnix("unixpacket", socketIn(folder))
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	control, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer control.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/fd/" + strconv.Itoa(programFD), Args: []string{Name}, Dir: "/",
		Env:        []string{fmt.Sprintf("%s=%d %d %d", identityVariable, who.Own, who.UID, capabilities(who.UID)), "GODEBUG=asyncpreemptoff=1", "GOGC=50"},
		Stderr:     log,
		ExtraFiles: []*os.File{controlFD - 3: control, killFD - 3: kill, programFD - 3: p.file},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd()),
			Credential: &syscall.Credential{Gid: who.GID, Groups: who.Groups},
		},
	}
	if config, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go proc.Reap(cmd)
	return config, nil
}

// Client is the daemon's connection to a broker.
type Client struct {
	conn    *net.UnixConn
	asking  sync.Mutex
	answers chan struct{}
	gone    chan struct{}
}

// Dial connects to the broker whose socket is in dir, and passes its events to handle.
func Dial(dir string, handle func(audit.Event)) (*Client, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	conn, err := net.DialUnix("unixpacket", nil, socketIn(folder))
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, answers: make(chan struct{}, 1), gone: make(chan struct{})}
	go c.read(handle)
	return c, nil
}

// packets spares each idle sandbox a buffer of its own.
var packets = sync.Pool{New: func() any { return new([maxPacket]byte) }}

func (c *Client) read(handle func(audit.Event)) {
	defer close(c.gone)
	defer c.conn.Close()
	raw, err := c.conn.SyscallConn()
	for err == nil {
		var r report
		var failed error
		err = raw.Read(func(fd uintptr) bool {
			buf := packets.Get().(*[maxPacket]byte)
			defer packets.Put(buf)
			var n int
			if n, failed = unix.Read(int(fd), buf[:]); failed == nil {
				r, failed = parseReport(buf[:n]) // which an empty read at the end fails too
			}
			return !errors.Is(failed, unix.EAGAIN)
		})
		if err = errors.Join(err, failed); err != nil {
			return
		}
		for _, e := range r.Events {
			handle(e)
		}
		if r.Lost > 0 {
			handle(audit.Lost(r.Lost, "The broker's queue was full."))
		}
		if r.Done {
			select {
			case c.answers <- struct{}{}:
			default:
			}
		}
	}
}

// parseReport has a short cut for a plain batch of events, where a flood spends its time.
func parseReport(packet []byte) (r report, err error) {
	rest, more := strings.CutPrefix(string(packet), `{"events":[`)
	for more {
		r.Events = append(r.Events, audit.Event{})
		if rest, more = audit.Decode(rest, &r.Events[len(r.Events)-1]); !more {
			break
		} else if rest == "]}" {
			return r, nil
		}
		rest, more = strings.CutPrefix(rest, ",")
	}
	r = report{}
	err = json.Unmarshal(packet, &r)
	return r, err
}

// Gone is closed when the connection has ended and every event that came over it was handled.
func (c *Client) Gone() <-chan struct{} { return c.gone }

// Leave ends the connection without losing an event: those on their way are still handled, and the
// broker keeps later ones.
func (c *Client) Leave() {
	_ = c.conn.CloseWrite() // fails if the connection has ended already
	select {
	case <-c.gone:
	case <-time.After(time.Second):
	}
}

func (c *Client) ask(request byte, fds ...int) error {
	c.asking.Lock()
	defer c.asking.Unlock()
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if _, _, err := c.conn.WriteMsgUnix([]byte{request}, rights, nil); err != nil {
		return fmt.Errorf("the sandbox's broker has died: %w", err)
	}
	select {
	case <-c.answers:
		return nil
	case <-c.gone:
		return errors.New("the sandbox's broker has died")
	case <-time.After(requestTimeout):
		c.conn.Close() // a late answer would be taken for the next request's
		return errors.New("the sandbox's broker does not answer")
	}
}

// Listen makes the broker serve a seccomp listener.
func (c *Client) Listen(listener int) error { return c.ask(requestListen, listener) }

// Sync returns when every event so far has been handled.
func (c *Client) Sync() error { return c.ask(requestSync) }

// Share lends the connection, for a [Notifier] in another process.
func (c *Client) Share(use func(fd uintptr)) error {
	raw, err := c.conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(use)
}

// Notifier is a shared connection to a broker. It works even if the daemon dies meanwhile.
type Notifier int

func (n Notifier) notify(notice byte, fd int) error {
	for {
		err := unix.Sendmsg(int(n), []byte{notice}, unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL)
		if err != unix.EAGAIN && err != unix.EINTR {
			return err
		}
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(n), Events: unix.POLLOUT}}, int(requestTimeout.Milliseconds())); ready == 0 && err == nil {
			return unix.ETIMEDOUT
		}
	}
}

// Attached makes the broker serve the listener of an attached process.
func (n Notifier) Attached(listener int) error { return n.notify(noticeAttached, listener) }

// Bound tells the broker that this abstract socket, or the socket with this file, is the sandbox's.
func (n Notifier) Bound(fd int) error { return n.notify(noticeBound, fd) }

// LastWords returns what the broker that was started in dir printed, if it failed.
func LastWords(dir string) string {
	text, _ := os.ReadFile(filepath.Join(dir, logName))
	line, _, _ := strings.Cut(string(text), "\n")
	return line
}
