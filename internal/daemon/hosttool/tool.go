// Package hosttool runs one call of a host tool, within its limits of time and output.
package hosttool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/policy"
)

// The statuses that are not the tool's own.
const (
	statusTimedOut      = 124
	statusNotExecutable = 126
)

// Process is a command line to run as a user, with no shell and nothing of the sandbox's.
type Process struct {
	// Tool has its limits and its variables.
	policy.Tool
	Line []string
	User api.User
	// Without Stdin it has no input. Without Stdout its output is returned, within the limits.
	Stdin  io.Reader
	Stdout io.Writer
}

// Run gives a process a cgroup of its own, so that all that it starts ends with it. It does not wait for Stdin to end.
func Run(ctx context.Context, p Process, calls cgroup.Calls) api.Called {
	group, err := calls.New()
	if err != nil {
		return notStarted(err)
	}
	done := make(chan api.Called)
	go func() { done <- run(ctx, p, group) }()
	r := <-done
	if err := group.Remove(); err != nil {
		slog.Error("cannot remove a host tool's cgroup", "error", err)
	}
	return r
}

func notStarted(err error) api.Called {
	note := fmt.Sprintf("The tool could not be started: %v.", err)
	return api.Called{Status: statusNotExecutable, Notes: []string{note}}
}

// run needs a goroutine of its own, whose thread ends with it: it changes that thread's keyring, and the tool is
// killed when the thread that started it ends.
func run(ctx context.Context, p Process, group cgroup.Group) (r api.Called) {
	t := p.Tool
	folder, err := os.Open(string(group))
	if err != nil {
		return notStarted(err)
	}
	defer folder.Close()
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	stdout, stderr := &capped{lines: t.MaxLines, bytes: t.MaxBytes}, &capped{lines: t.MaxLines, bytes: t.MaxBytes}
	cmd := &exec.Cmd{
		Stdout: stdout, Stderr: stderr,
		Dir:         "/", // programs take settings and code from the folder that they start in
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(folder.Fd())},
		WaitDelay:   time.Second, // for output that something outside its cgroup still holds open
	}
	if err := errors.Join(p.connect(cmd), identity.LeaveKeyring()); err != nil {
		return notStarted(err)
	}
	become := setup{User: p.User.Identity(), Env: environment(t, p.User), DaemonPID: os.Getpid()}
	failure, err := start(cmd, p.Line, become)
	if err != nil {
		return notStarted(err)
	}
	exited := watchExit(cmd.Process.Pid)
	var killedFor error
	select {
	case <-exited:
	case <-ctx.Done():
		killedFor = ctx.Err()
	}
	_ = cmd.Process.Kill() // in case it has had itself moved elsewhere
	if err := group.Kill(); err != nil {
		r.Notes = append(r.Notes, "Not all that the tool started has ended yet.")
		slog.Error("cannot end a host tool", "error", err)
	}
	<-exited
	if err := cmd.Wait(); errors.Is(err, exec.ErrWaitDelay) {
		r.Notes = append(r.Notes, "The tool left a process behind, whose output was not waited for.")
	}
	if err := failure(); err != nil {
		return notStarted(err)
	}
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	r.Status = status.ExitStatus()
	if status.Signaled() {
		r.Status = 128 + int(status.Signal())
	}
	if errors.Is(killedFor, context.DeadlineExceeded) {
		r.Status = statusTimedOut
		r.Notes = append(r.Notes, fmt.Sprintf("The tool was killed at its time limit of %s.", t.Timeout))
	} else if killedFor != nil {
		r.Notes = append(r.Notes, "The tool was killed, because its caller had gone or agentd was stopping.")
	}
	r.Stdout, r.Stderr = stdout.kept, stderr.kept
	r.Notes = slices.Concat(r.Notes, stdout.notes("output"), stderr.notes("error output"))
	return r
}

// connect gives cmd the streams that p has.
func (p Process) connect(cmd *exec.Cmd) error {
	if p.Stdout != nil {
		cmd.Stdout = p.Stdout
		cmd.WaitDelay = 0 // a slow reader must get it all
	}
	if p.Stdin == nil {
		return nil
	}
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		defer in.Close()
		_, _ = io.Copy(in, p.Stdin) // the process need not read it all
	}()
	return nil
}

func environment(t policy.Tool, user api.User) (env []string) {
	values := map[string]string{
		"PATH": policy.ToolPath, "HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name, "LANG": "C.UTF-8",
	}
	maps.Copy(values, t.Env)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env
}

// watchExit returns a channel that is closed when the process has exited. It does not reap it.
func watchExit(pid int) <-chan struct{} {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
	}()
	return exited
}

// capped keeps the start of a stream. The rest is read and counted, so that the tool ends as it would have.
type capped struct {
	lines, bytes int64 // the room that is left
	kept         []byte
	dropped      int64
}

func (c *capped) Write(p []byte) (int, error) {
	rest := p
	for len(rest) > 0 && c.lines > 0 && c.bytes > 0 {
		line := rest[:min(int64(len(rest)), c.bytes)]
		if end := bytes.IndexByte(line, '\n'); end >= 0 {
			line = line[:end+1]
			c.lines--
		}
		c.kept = append(c.kept, line...)
		c.bytes -= int64(len(line))
		rest = rest[len(line):]
	}
	c.dropped += int64(len(rest))
	return len(p), nil
}

// notes says what was left out, if anything was.
func (c *capped) notes(stream string) []string {
	if c.dropped == 0 {
		return nil
	}
	limit := fmt.Sprintf("%d bytes (max_bytes)", len(c.kept))
	if c.lines == 0 {
		limit = fmt.Sprintf("%d lines (max_lines)", bytes.Count(c.kept, []byte("\n")))
	}
	note := fmt.Sprintf("The tool's %s was cut after %s; %d more bytes were left out.", stream, limit, c.dropped)
	return []string{note}
}
