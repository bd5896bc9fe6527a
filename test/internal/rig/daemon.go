package rig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/linux/proc"
)

var daemons sync.Mutex

// Daemon is an agentd with a socket and a state folder of its own.
type Daemon struct {
	Socket, State, Log string
	// Program is the agentd to start. It runs the broker and the proxy that are beside it.
	Program string

	cmd    *exec.Cmd
	exited chan struct{}
}

// NewDaemon returns a daemon that is not yet started. Closing the rig tears it down.
func (r *Rig) NewDaemon(name string) *Daemon {
	base := filepath.Join(r.Root, name)
	d := &Daemon{
		Socket: base + ".sock", State: base + ".state", Log: base + ".log", Program: filepath.Join(r.Bin, "agentd"),
	}
	daemons.Lock()
	defer daemons.Unlock()
	r.daemons = append(r.daemons, d)
	return d
}

// Engine returns the engine that $ENGINE asks for.
func Engine() string { return cmp.Or(os.Getenv("ENGINE"), "auto") }

// Start starts the daemon, with more flags, and waits until it is ready.
func (d *Daemon) Start(flags ...string) error {
	log, err := os.OpenFile(d.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(d.Program,
		append([]string{"--socket", d.Socket, "--state-dir", d.State, "--engine", Engine()}, flags...)...)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.cmd, d.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for deadline := time.After(2 * time.Minute); ; {
		if d.listens() {
			return nil
		}
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		text, _ := os.ReadFile(d.Log)
		return fmt.Errorf("agentd did not get ready:\n%s", text)
	}
}

// listens is not deceived by the socket of the daemon before, which a child of that may still hold.
func (d *Daemon) listens() bool {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: d.Socket})
	if err != nil {
		return false
	}
	defer conn.Close()
	cred, process, err := proc.Peer(conn)
	if process != nil {
		process.Close()
	}
	return err == nil && int(cred.Pid) == d.PID()
}

// PID returns the process id of the daemon that was last started.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Stop signals the daemon, and waits for it to exit. Its sandboxes stay.
func (d *Daemon) Stop(s syscall.Signal) {
	if d.cmd != nil {
		_ = d.cmd.Process.Signal(s) // it may have exited
		<-d.exited
	}
}

// Teardown kills the daemon and removes its sandboxes.
func (d *Daemon) Teardown() error {
	d.Stop(syscall.SIGKILL)
	if _, err := os.Stat(d.State); err != nil {
		return nil // it never started
	}
	if out, err := exec.Command(d.Program, "--state-dir", d.State, "--teardown").CombinedOutput(); err != nil {
		return fmt.Errorf("agentd --teardown: %w: %s", err, out)
	}
	return nil
}
