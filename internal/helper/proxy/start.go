// Package proxy lets a sandbox use credentials that it never holds. Each has a port on loopback, whose
// requests go on to one host over TLS with a header set. forward.go is the place to start reading, and registry.go for
// the hosts whose connections the kernel leads to such a port. onward.go is the way to a company's proxy.
package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/policy"
)

const (
	// Name is that of the proxy's program, which lies beside agentd.
	Name = "agentd-proxy"
	// Role names its socket for [relay.Dial].
	Role = "proxy"

	controlFD, programFD = 3, 4
	rootFD               = 5 // of a container
)

// Config is all that a proxy is told. It holds secrets, and is never stored.
type Config struct {
	// UID, GID and Groups are the sandbox's, and Own is a uid that no user has.
	UID, GID, Own uint32
	Groups        []uint32
	// Cgroup is the id of the cgroup whose sockets are served.
	Cgroup uint64
	// Env is the environment of the proxy, and of its commands.
	Env        []string
	Routes     []Route
	Registries Registries
	Upstream   Upstream
	// Contained is set by Start.
	Contained bool
}

// Route is one credential.
type Route struct {
	policy.Credential
	// Value is set if it came from the caller.
	Value string
	// Rules say at which addresses the host may be reached.
	Rules *policy.Rules
}

// Ready describes a proxy that serves.
type Ready struct {
	// Ports has one for each route, and RegistryPorts one for each registry's server.
	Ports, RegistryPorts []uint16
	Trust                Trust
	// OnwardPort is set if the upstream is offered.
	OnwardPort uint16
}

// answer is what a proxy says to its Config.
type answer struct {
	Ready
	Mistake *policy.Error
	Failure string
}

// Start starts a proxy in a cgroup folder, with its socket in dir, for a sandbox in the namespaces in. Once the proxy
// has every value, it returns. After an error, the caller kills what is in the cgroup.
func Start(program *os.File, dir, cgroup string, in *namespace.Set, c Config) (*Ready, error) {
	control, err := relay.Listen(dir, Role)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	answers, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answers.Close()
	files := []*os.File{controlFD: control, programFD: program, rootFD: nil}
	c.Contained = in != nil
	if c.Contained {
		root, mountList, err := in.OpenRoot()
		if err != nil {
			stdout.Close()
			return nil, err
		}
		mountList.Close()
		defer root.Close()
		files[rootFD] = root
	}
	// It has no stderr: what a library or a crash prints must not carry a secret to the disk.
	cmd := &exec.Cmd{Args: []string{Name}, Env: []string{}, Stdout: stdout, ExtraFiles: files[helper.FirstFD:]}
	var stdin io.WriteCloser
	err = in.OnNetwork(func() (err error) {
		stdin, err = helper.Start(program, cgroup, nil, cmd)
		return err
	})
	stdout.Close()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	var a answer
	err = json.NewEncoder(stdin).Encode(c)
	if err == nil {
		_ = answers.SetReadDeadline(time.Now().Add(2 * fetchTimeout)) // every pipe can have one
		err = json.NewDecoder(answers).Decode(&a)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("it gave no answer: %w", err)
	case a.Mistake != nil:
		return nil, a.Mistake
	case a.Failure != "" || len(a.Ports) != len(c.Routes) || len(a.RegistryPorts) != len(c.Registries.Servers):
		return nil, errors.New(a.Failure)
	}
	return &a.Ready, nil
}
