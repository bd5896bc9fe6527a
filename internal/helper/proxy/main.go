package proxy

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/policy"
)

// The proxy lies outside its sandbox's limits, so it has its own.
const (
	maxConnections = 512
	maxStreams     = 32 // of one connection
	maxHeader      = 64 << 10
)

// Main is the proxy. It returns only on failure.
func Main() error {
	if os.Args[0] == fetcherName {
		return becomeCommand(os.Args[1:])
	}
	var c Config
	if os.Getuid() != 0 || len(os.Args) != 1 || unix.Close(programFD) != nil ||
		json.NewDecoder(os.Stdin).Decode(&c) != nil {
		return errors.New("a proxy is started by agentd, not by hand")
	}
	helper.ShowName()
	unix.CloseOnExec(controlFD)
	events, failed := relay.NewQueue(), make(chan error, 1)
	ready, err := serve(c, events, failed)
	a := answer{Ready: ready}
	if err != nil {
		a.Failure = err.Error()
		a.Mistake, _ = errors.AsType[*policy.Error](err)
	}
	if err := cmp.Or(json.NewEncoder(os.Stdout).Encode(a), err); err != nil {
		return err
	}
	go func() {
		failed <- events.Serve(os.NewFile(controlFD, "control"), func(daemon *net.UnixConn) bool {
			message := []byte{0}
			n, _ := daemon.Read(message)
			return n == 1 && message[0] == relay.Sync
		})
	}()
	return <-failed
}

// serve gets ready, in order, and leaves a server running for each route and each registry.
func serve(c Config, events *relay.Queue, failed chan<- error) (ready Ready, err error) {
	// Privilege goes before any path that the user named is opened.
	user := identity.User{UID: c.UID, GID: c.GID, Groups: c.Groups}
	if err := user.BecomeProxy(c.Own, psx.Syscall6); err != nil {
		return ready, fmt.Errorf("drop its privilege: %w", err)
	}
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return ready, err
		}
	}
	sandbox := client{cgroup: c.Cgroup, open: new(atomic.Int32), record: events.Add}
	// The certificates are read before the sandbox has a process that could change them.
	if ready.Ports, err = serveCredentials(c.Routes, sandbox, failed); err != nil {
		return ready, err
	}
	ready.RegistryPorts, ready.Trust, err = serveRegistries(c.Registries, sandbox, failed)
	return ready, err
}

func serveCredentials(routes []Route, sandbox client, failed chan<- error) (ports []uint16, err error) {
	if len(routes) == 0 {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("read the trusted certificates: %w; check SSL_CERT_FILE and SSL_CERT_DIR", err)
	}
	forwarders, mistakes := make([]*forwarder, len(routes)), make([]error, len(routes))
	var fetching sync.WaitGroup
	for i, route := range routes {
		fetching.Go(func() { forwarders[i], mistakes[i] = newForwarder(route, roots, sandbox.record) })
	}
	fetching.Wait()
	if err := cmp.Or(mistakes...); err != nil {
		return nil, err
	}
	for _, f := range forwarders {
		l, err := sandbox.listen(f.Address(), "credentials["+f.Env+"]")
		if err != nil {
			return nil, err
		}
		go func() { failed <- l.server(f).Serve(l) }()
		ports = append(ports, l.port())
	}
	return ports, nil
}
