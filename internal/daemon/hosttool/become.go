package hosttool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
)

// Name is the argv[0] under which agentd runs as the process that becomes a tool. Go's whole runtime can come to
// wait for a child that has not yet executed its program. So the daemon's own child must not be the one that
// names a user's path, which may lie on a hung mount, or that the user could stop.
const Name = "agentd-tool"

// orderFD is a socket. The order comes in on it, and an error goes back.
const orderFD = 3

// order holds what must not be in that process's arguments or environment, since it starts as root.
type order struct {
	User   api.User
	Env    []string
	Daemon int
}

// start starts cmd as that process. Once it has exited, failure says why it did not become the tool, if it did not.
func start(cmd *exec.Cmd, line []string, o order) (failure func() error, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "order"), os.NewFile(uintptr(ends[1]), "order")
	defer theirs.Close()
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{Name}, line...)
	cmd.Env, cmd.ExtraFiles = []string{}, []*os.File{theirs}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	answer := make(chan []byte, 1)
	go func() {
		defer ours.Close()
		// If it has died, its status tells.
		_ = json.NewEncoder(ours).Encode(o)
		text, _ := io.ReadAll(ours)
		answer <- text
	}()
	return func() error {
		if text := <-answer; len(text) > 0 {
			return errors.New(string(text))
		}
		return nil
	}, nil
}

// Main becomes the tool in its arguments. It must run on the main thread, locked, and returns only on failure.
func Main() error {
	unix.CloseOnExec(orderFD)
	daemon := os.NewFile(orderFD, "order")
	var o order
	if len(os.Args) < 2 || json.NewDecoder(daemon).Decode(&o) != nil {
		return errors.New("a tool is started by agentd, not by hand")
	}
	err := become(o, os.Args[1:])
	fmt.Fprint(daemon, err)
	return err
}

func become(o order, line []string) error {
	var groups []int
	for _, g := range o.User.Groups {
		groups = append(groups, int(g))
	}
	if err := syscall.Setgroups(groups); err != nil {
		return fmt.Errorf("take the user's groups: %w", err)
	}
	if err := syscall.Setgid(int(o.User.GID)); err != nil {
		return fmt.Errorf("become gid %d: %w", o.User.GID, err)
	}
	if err := syscall.Setuid(int(o.User.UID)); err != nil {
		return fmt.Errorf("become uid %d: %w", o.User.UID, err)
	}
	// Nobody else would keep its time. A change of identity clears this, so it comes after.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	if os.Getppid() != o.Daemon {
		return errors.New("agentd has gone")
	}
	return fmt.Errorf("%s: %w", line[0], syscall.Exec(line[0], line, o.Env))
}
