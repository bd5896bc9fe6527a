package broker

import (
	"os"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/seccomp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rulesOf(list ...policy.Rule) *policy.Rules {
	return &policy.Rules{Sources: []policy.Source{{Name: "test.yaml"}}, List: list}
}

// testBroker returns a broker that lives in the test's process. That needs no capability to read its own memory.
// A plain file stands for cgroup.freeze.
func testBroker(t *testing.T, plan Plan, list ...policy.Rule) *broker {
	t.Helper()
	b := newBroker(uint32(os.Getuid()), func(bool) error { return nil })
	var err error
	b.freezer.file, err = unix.MemfdCreate("cgroup.freeze", unix.MFD_CLOEXEC)
	must(t, err)
	b.lockFile, err = unix.MemfdCreate("names", unix.MFD_CLOEXEC)
	must(t, err)
	must(t, b.configure(&Config{Rules: rulesOf(list...), Plan: plan, Cgroup: "/no such cgroup"}))
	return b
}

// daemon stands for the daemon's end of a broker's socket.
type daemon struct {
	*Client
	dir    string
	events chan audit.Event
}

func connect(t *testing.T, b *broker) *daemon {
	t.Helper()
	d := &daemon{dir: t.TempDir(), events: make(chan audit.Event, 100)}
	socket, err := relay.Listen(d.dir, role)
	must(t, err)
	go func() { _ = b.events.Serve(socket, b.serveDaemon) }() // until the tests end
	d.dial(t)
	return d
}

func (d *daemon) dial(t *testing.T) {
	t.Helper()
	client, err := Dial(d.dir, func(e audit.Event) { d.events <- e })
	must(t, err)
	t.Cleanup(client.Leave)
	must(t, client.Sync())
	d.Client = client
}

// received returns the events since the last time.
func (d *daemon) received(t *testing.T) (events []audit.Event) {
	t.Helper()
	must(t, d.Sync())
	for len(d.events) > 0 {
		events = append(events, <-d.events)
	}
	return events
}

// trapped runs do on a thread whose filter traps one system call. It returns the first trap, as a worker would have
// it, and a channel that gets do's result.
func trapped(t *testing.T, b *broker, number uint32, do func() error) (*call, <-chan error) {
	t.Helper()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	var listener uintptr
	installed, result := make(chan unix.Errno), make(chan error, 1)
	go func() {
		runtime.LockOSThread() // for good, so that the thread and its filter end with the goroutine
		// Without these two the next call fails, or a signal of the runtime's withdraws the trap.
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		_ = unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}, nil)
		var errno unix.Errno
		listener, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
			unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
		installed <- errno
		result <- do()
	}()
	if errno := <-installed; errno != 0 {
		t.Fatal("install a filter:", errno)
	}
	c := &call{worker: &worker{pool: &pool{broker: b, listener: seccomp.Listener(listener)}}}
	c.inForce = &inForce{policy: emptyPolicy(t)}
	t.Cleanup(func() {
		c.release()
		unix.Close(int(listener))
	})
	if !c.receive(&c.Trap) {
		t.Fatal("no trap came")
	}
	return c, result
}

// openThrough makes an open that b judges and answers.
func openThrough(t *testing.T, b *broker, path string, flags int) error {
	t.Helper()
	c, result := trapped(t, b, unix.SYS_OPENAT, func() error {
		fd, err := unix.Open(path, flags, 0)
		if err == nil {
			unix.Close(fd)
		}
		return err
	})
	c.answer(c.judge())
	return <-result
}

func emptyPolicy(t *testing.T) *policy.Policy {
	t.Helper()
	p, err := policy.Compile(&policy.Rules{})
	if err != nil {
		t.Fatal(err)
	}
	return p
}
