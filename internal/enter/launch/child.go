package launch

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
)

// Child is a launcher, and later the command, as agentctl sees it.
type Child struct {
	PID int
	// Door and NoDoor are for [api.JoinMessage].
	Door    int
	NoDoor  string
	channel *os.File
}

// Command is what a launcher becomes.
type Command struct {
	Args, Env []string
	// Dirs are tried in order as its folder. With none it stays where it is.
	Dirs []string
}

// Start starts a launcher, as another user if one is given, and through the door if there is one. It must be called on
// the main thread, locked, since the child is killed when that thread ends.
func Start(user *identity.User, door api.Door) (*Child, error) {
	if err := refuseInheritedSockets(); err != nil {
		return nil, err
	}
	// The child's descriptors keep their numbers, so that none of the caller's is displaced.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(ends[0])
	c := &Child{channel: os.NewFile(uintptr(ends[0]), "channel"), NoDoor: door.Error}
	err = c.start(user, door.Program, ends[1])
	unix.Close(ends[1])
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the launcher: %w", err), c.channel.Close())
	}
	if door.Program == "" || c.NoDoor != "" {
		return c, nil
	}
	var end int32
	if err := binary.Read(c.channel, binary.NativeEndian, &end); err != nil {
		c.Abandon()
		return nil, fmt.Errorf("%s died at once; a seccomp filter of the caller's may refuse its calls", door.Program)
	}
	if end < 0 {
		c.NoDoor = whyPowerless()
	} else {
		c.Door = int(end)
	}
	return c, nil
}

// whyPowerless says why the door has started without its capabilities.
func whyPowerless() string {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_CHROOT
	status, _ := proc.ReadStatus(os.Getpid()) // without it, the last cause is a guess
	switch {
	case status.Number("CapBnd", 16)&needed != needed:
		return "the caller's capability bounding set lacks CAP_SYS_ADMIN or CAP_SYS_CHROOT"
	case status.Int("NoNewPrivs") != 0:
		return "the caller has no_new_privs, as under NoNewPrivileges=, and so gains no file capabilities"
	case status.Int("TracerPid") != 0:
		return "the caller is being traced, and so gains no file capabilities"
	}
	return "the caller's security profile, such as AppArmor's, withholds CAP_SYS_ADMIN or CAP_SYS_CHROOT"
}

func (c *Child) start(user *identity.User, door string, channel int) error {
	self, err := unix.Open("/proc/self/exe", unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(self)
	args := []string{Name, strconv.Itoa(self), strconv.Itoa(channel)}
	// It gets none of the environment: others in the sandbox could read that before the exec.
	how := &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1"}, // fewer threads to start
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Credential: user.Credential(), Pdeathsig: syscall.SIGKILL},
	}
	if door != "" {
		c.PID, err = syscall.ForkExec(door, args, how)
		if err == nil {
			return nil
		}
		c.NoDoor = fmt.Sprintf("the user cannot execute %s: %v", door, err)
	}
	// The daemon moves no process that lacks this. The door sets it itself, once it has its capabilities.
	if err := identity.NoNewPrivileges(); err != nil {
		return err
	}
	c.PID, err = syscall.ForkExec("/proc/self/exe", args, how)
	return err
}

// refuseInheritedSockets looks at what the command would inherit. A socket keeps the cgroup that it
// was made in, so one from outside would pass by the network rules.
func refuseInheritedSockets() error {
	fds, err := proc.Numbers("/proc/self/fd")
	for _, fd := range fds {
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		family, notSocket := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		if flags&unix.FD_CLOEXEC == 0 && notSocket == nil && family != unix.AF_UNIX && family != unix.AF_NETLINK {
			err := fmt.Errorf("descriptor %d is a network socket from outside, which the network rules cannot hold", fd)
			return text.WithRemedy(err, fmt.Sprintf("close it with %d<&-, or pass its data through a pipe", fd))
		}
	}
	return err
}

// Confine has the launcher confine itself, and returns the number of its seccomp listener.
func (c *Child) Confine(how api.Confinement, command Command) (listener int, err error) {
	in := instructions{
		Confinement: how, Args: convert[[]byte](command.Args), Env: convert[[]byte](command.Env),
		Dirs: convert[[]byte](command.Dirs), Inherited: currentInherited(),
	}
	if err := json.NewEncoder(c.channel).Encode(in); err != nil {
		return 0, fmt.Errorf("the launcher has died: %w", err)
	}
	var r reply
	if receive(c.channel, &r) != nil {
		return 0, errors.New("the launcher died before it could start the command")
	}
	if r.Remedy != "" {
		return 0, text.WithRemedy(errors.New(r.Error), r.Remedy)
	}
	if r.Error != "" {
		return 0, errors.New(r.Error)
	}
	return r.Listener, nil
}

// Abandon ends a launcher that has not been told to go on.
func (c *Child) Abandon() {
	c.channel.Close()
	_ = unix.Kill(c.PID, unix.SIGKILL) // not yet reaped, so the number is still its own
	_, _ = unix.Wait4(c.PID, nil, 0, nil)
}
