package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// Name is that of the broker's program, which lies beside agentd.
const Name = "agentd-broker"

const (
	role    = "broker"
	logName = "broker.log"
)

// Identity is whom a broker acts as.
type Identity struct {
	UID, GID uint32
	Groups   []uint32
	// Capabilities are those of the sandbox's first process, as a mask. Only root's sandboxes have any.
	Capabilities uint32
	// Own is a uid that nothing else runs as.
	Own uint32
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
// only root may enter. All of a daemon's brokers share the folder locks.
func (p Program) Start(dir, locks string, who Identity, own, work cgroup.Group) (_ *Starting, err error) {
	var group, kill, freeze, log *os.File
	for _, f := range []struct {
		file  **os.File
		name  string
		flags int
	}{
		{&group, string(own), os.O_RDONLY}, {&freeze, work.File("cgroup.freeze"), os.O_RDWR},
		{&kill, work.File("cgroup.kill"), os.O_WRONLY}, {&log, filepath.Join(dir, logName), os.O_WRONLY | os.O_CREATE},
	} {
		if *f.file, err = os.OpenFile(f.name, f.flags, 0o600); err != nil {
			return nil, err
		}
		defer (*f.file).Close()
	}
	names, err := openNameLocks(locks)
	if err != nil {
		return nil, err
	}
	defer names.Close()
	control, err := relay.Listen(dir, role)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	stdin, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	_, _ = unix.FcntlInt(stdin.Fd(), unix.F_SETPIPE_SZ, 1<<18) // so that most rules fit before it reads
	cmd := &exec.Cmd{
		Path: "/proc/self/fd/" + strconv.Itoa(programFD), Args: []string{Name}, Dir: "/",
		Env: []string{
			fmt.Sprintf("%s=%d %d %d", identityVariable, who.Own, who.UID, who.Capabilities),
			"GODEBUG=asyncpreemptoff=1", fmt.Sprint("GOGC=", startGCPercent),
			// A worker that waits for a trap holds one of Go's processors, and must find one when it wakes.
			fmt.Sprint("GOMAXPROCS=", spareWorkers+2),
		},
		Stdin: stdin, Stderr: log,
		ExtraFiles: []*os.File{
			controlFD - 3: control, killFD - 3: kill, programFD - 3: p.file, freezeFD - 3: freeze, nameLocksFD - 3: names,
		},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd()),
			Credential: &syscall.Credential{Gid: who.GID, Groups: who.Groups},
		},
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, pipe.Close())
	}
	go proc.Reap(cmd)
	return &Starting{pipe, json.NewEncoder(pipe)}, nil
}

// Starting is a broker that waits for its rules, and then for its [Config]. If it is closed first, it exits.
type Starting struct {
	io.Closer
	input *json.Encoder
}

// Prepare sends the rules. If that fails, so does Configure.
func (s *Starting) Prepare(rules *policy.Rules) { _ = s.input.Encode(rules) }

// Configure sends the rest.
func (s *Starting) Configure(c Config) error { return s.input.Encode(c) }

// Client is the daemon's connection to a broker.
type Client struct{ *relay.Client }

// Dial connects to the broker whose socket is in dir, and passes its events to handle.
func Dial(dir string, handle func(audit.Event)) (*Client, error) {
	c, err := relay.Dial(dir, role, handle)
	if err != nil {
		return nil, err
	}
	return &Client{c}, nil
}

// Listen makes the broker serve a seccomp listener.
func (c *Client) Listen(listener int) error { return c.Ask(requestListen, listener) }

// Notifier is a shared connection to a broker. It works even if the daemon dies meanwhile.
type Notifier int

func (n Notifier) notify(notice byte, fd int) error {
	for {
		err := unix.Sendmsg(int(n), []byte{notice}, unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL)
		if err != unix.EAGAIN && err != unix.EINTR {
			return err
		}
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(n), Events: unix.POLLOUT}}, int(relay.Timeout.Milliseconds())); ready == 0 && err == nil {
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
