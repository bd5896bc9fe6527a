// Package tool runs one call of a host tool, within its caps.
package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/policy"
)

// The statuses that are not the tool's own.
const (
	statusTimedOut      = 124
	statusNotExecutable = 126
)

// Run runs a command line as a user, with no shell, no input and nothing of the sandbox's.
func Run(ctx context.Context, t policy.Tool, line []string, user api.User) api.Called {
	done := make(chan api.Called)
	go func() { done <- run(ctx, t, line, user) }()
	return <-done
}

// run uses up its goroutine's thread, which the keyring and Pdeathsig both go by.
func run(ctx context.Context, t policy.Tool, line []string, user api.User) (r api.Called) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	stdout, stderr := &capped{lines: t.MaxLines, bytes: t.MaxBytes}, &capped{lines: t.MaxLines, bytes: t.MaxBytes}
	cmd := &exec.Cmd{
		Path: line[0], Args: line, Stdout: stdout, Stderr: stderr,
		Dir: "/", // programs take settings and code from the folder that they start in
		Env: []string{"PATH=" + policy.ToolPath, "HOME=" + user.Home, "USER=" + user.Name, "LOGNAME=" + user.Name, "LANG=C.UTF-8"},
		SysProcAttr: &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups},
			Setsid:     true, Pdeathsig: syscall.SIGKILL, // nobody else would keep its time
		},
		WaitDelay: time.Second, // for output that something outside its group still holds open
	}
	for name, value := range t.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	err := proc.LeaveKeyring()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return api.Called{Status: statusNotExecutable, Notes: []string{fmt.Sprintf("The tool could not be started: %v.", err)}}
	}
	stopped := awaitExit(ctx, cmd.Process.Pid)
	if err := cmd.Wait(); errors.Is(err, exec.ErrWaitDelay) {
		r.Notes = append(r.Notes, "The tool left a process behind, whose output was not waited for.")
	}
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if r.Status = status.ExitStatus(); status.Signaled() {
		r.Status = 128 + int(status.Signal())
	}
	if stopped && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		r.Status, r.Notes = statusTimedOut, append(r.Notes, fmt.Sprintf("The tool was killed at its time limit of %s.", t.Timeout))
	} else if stopped {
		r.Notes = append(r.Notes, "The tool was killed, because its caller had gone or agentd was stopping.")
	}
	r.Stdout, r.Stderr = stdout.kept, stderr.kept
	r.Notes = append(append(r.Notes, stdout.cut("output")...), stderr.cut("error output")...)
	return r
}

// awaitExit returns when the process has exited or ctx has ended it, and its group has been killed.
// The process is not reaped, so until then the group's number cannot be another's.
func awaitExit(ctx context.Context, pid int) (stopped bool) {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
	}()
	select {
	case <-exited:
	case <-ctx.Done():
		stopped = true
	}
	_ = unix.Kill(-pid, unix.SIGKILL) // the group may be empty
	<-exited
	return stopped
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
		c.kept, c.bytes, rest = append(c.kept, line...), c.bytes-int64(len(line)), rest[len(line):]
	}
	c.dropped += int64(len(rest))
	return len(p), nil
}

func (c *capped) cut(stream string) []string {
	if c.dropped == 0 {
		return nil
	}
	limit := fmt.Sprintf("%d bytes (max_bytes)", len(c.kept))
	if c.lines == 0 {
		limit = fmt.Sprintf("%d lines (max_lines)", bytes.Count(c.kept, []byte("\n")))
	}
	return []string{fmt.Sprintf("The tool's %s was cut after %s; %d more bytes were left out.", stream, limit, c.dropped)}
}
