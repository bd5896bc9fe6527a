// Package proxy lets a sandbox use credentials that it never holds. Each has a port on loopback, whose
// requests go on to one host over TLS with a header set. forward.go is the place to start reading.
package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

const (
	// Name is that of the proxy's program, which lies beside agentd.
	Name = "agentd-proxy"
	// Role names its socket for [relay.Dial].
	Role = "proxy"

	controlFD, programFD = 3, 4
)

// Config is all that a proxy is told. It holds secrets, and is never stored.
type Config struct {
	// UID, GID and Groups are the sandbox's, and Own is a uid that no user has.
	UID, GID, Own uint32
	Groups        []uint32
	// Cgroup is the id of the cgroup whose sockets are served.
	Cgroup uint64
	// Env is the environment of the proxy, and of its commands.
	Env    []string
	Routes []Route
}

// Route is one credential.
type Route struct {
	policy.Credential
	// Value is set if it came from the caller.
	Value string
	// Rules say at which addresses the host may be reached.
	Rules *policy.Rules
}

// greeting is a proxy's answer to its Config: a port for each route, or why it cannot serve.
type greeting struct {
	Ports   []uint16
	Mistake *policy.Error
	Failure string
}

// OpenProgram opens the proxy's file, so that a daemon that is being upgraded starts its own version.
func OpenProgram() (*os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(filepath.Dir(self), Name))
	if err != nil {
		return nil, fmt.Errorf("%w; install %s in the same folder as agentd", err, Name)
	}
	return file, nil
}

// Start starts a proxy in a cgroup, with its socket in dir. Once that has every value, it returns the
// routes' ports. After an error, the caller kills what is in the cgroup.
func Start(program *os.File, dir string, in cgroup.Group, c Config) ([]uint16, error) {
	group, err := os.Open(string(in))
	if err != nil {
		return nil, err
	}
	defer group.Close()
	control, err := relay.Listen(dir, Role)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	answers, answering, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answers.Close()
	// It has no stderr: what a library or a crash prints must not carry a secret to the disk.
	cmd := &exec.Cmd{
		Path: "/proc/self/fd/" + strconv.Itoa(programFD), Args: []string{Name}, Dir: "/", Env: []string{}, Stdout: answering,
		ExtraFiles:  []*os.File{controlFD - 3: control, programFD - 3: program},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd())},
	}
	config, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if answering.Close(); err != nil {
		return nil, err
	}
	go proc.Reap(cmd)
	defer config.Close()
	var g greeting
	err = cmp.Or(json.NewEncoder(config).Encode(c), answers.SetReadDeadline(time.Now().Add(2*fetchTimeout)), json.NewDecoder(answers).Decode(&g))
	switch {
	case err != nil:
		return nil, fmt.Errorf("it gave no answer: %w", err)
	case g.Mistake != nil:
		return nil, g.Mistake
	case len(g.Ports) != len(c.Routes):
		return nil, errors.New(g.Failure)
	}
	return g.Ports, nil
}
