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

	"github.com/agentd/agentd/internal/linux/identity"
)

// Name is the argv[0] under which agentd runs as the process that becomes a tool. The daemon does not execute a tool
// directly, since Go's whole runtime can block on a child that has not yet executed its program: a user's path may lie
// on a hung mount, and a user can stop a process that has taken their uid.
const Name = "agentd-tool"

// setupFD is a socket. The setup comes in on it, and an error goes back.
const setupFD = 3

// setup is what that process must not get through its arguments or environment, since it starts as root.
type setup struct {
	User      identity.User
	Env       []string
	DaemonPID int
}

// start starts cmd as that process. Once it has exited, failure says why it did not become the tool, if it did not.
func start(cmd *exec.Cmd, line []string, s setup) (failure func() error, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "setup"), os.NewFile(uintptr(ends[1]), "setup")
	defer theirs.Close()
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{Name}, line...)
	cmd.Env, cmd.ExtraFiles = []string{}, []*os.File{theirs}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	answer := make(chan []byte, 1)
	go func() {
		defer ours.Close()
		_ = json.NewEncoder(ours).Encode(s) // if it has died, its status tells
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
	unix.CloseOnExec(setupFD)
	daemon := os.NewFile(setupFD, "setup")
	var s setup
	if len(os.Args) < 2 || json.NewDecoder(daemon).Decode(&s) != nil {
		return errors.New("a tool is started by agentd, not by hand")
	}
	err := become(s, os.Args[1:])
	fmt.Fprint(daemon, err)
	return err
}

func become(s setup, line []string) error {
	if err := s.User.Become(); err != nil {
		return err
	}
	// The tool dies with the daemon, which alone enforces its time limit. A change of identity would clear this.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	if os.Getppid() != s.DaemonPID {
		return errors.New("agentd has gone")
	}
	return fmt.Errorf("%s: %w", line[0], syscall.Exec(line[0], line, s.Env))
}
