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
	"sync/atomic"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/namespace"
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
	if c.Contained {
		// It takes the container's name servers and certificates, but must load none of its libraries.
		if err := errors.Join(os.Setenv("GODEBUG", "netdns=go"), namespace.ChangeRoot(rootFD)); err != nil {
			return ready, err
		}
	}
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
	u, err := newUpstream(c.Upstream)
	if err != nil {
		return ready, err
	}
	// The certificates are read before the sandbox has a process that could change them.
	var roots *x509.CertPool
	if len(c.Routes) > 0 || c.Upstream.HasTLS() {
		if roots, err = x509.SystemCertPool(); err != nil {
			return ready, fmt.Errorf("read the trusted certificates: %w; check SSL_CERT_FILE and SSL_CERT_DIR", err)
		}
	}
	if ready.Ports, err = serveCredentials(c.Routes, u, roots, sandbox, failed); err != nil {
		return ready, err
	}
	registries, err := serveRegistries(c.Registries, u, sandbox, failed)
	ready.RegistryPorts, ready.Trust = registries.ports, registries.trust
	if err == nil && c.Upstream.Offered {
		ready.OnwardPort, err = serveOnward(u, roots, registries.all, sandbox, failed)
	}
	return ready, err
}

func serveCredentials(
	routes []Route, u upstream, roots *x509.CertPool, sandbox client, failed chan<- error,
) (ports []uint16, _ error) {
	forwarders, err := newForwarders(routes, u, roots, sandbox.record)
	if err != nil {
		return nil, err
	}
	for _, f := range forwarders {
		l, err := sandbox.listen(f.Address(), "credentials["+f.Env+"]")
		if err != nil {
			return nil, err
		}
		go func() { failed <- newServer(f).Serve(l) }()
		ports = append(ports, l.port())
	}
	return ports, nil
}
