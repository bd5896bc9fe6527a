package proxy

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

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
	ports, err := serve(c, events, failed)
	a := answer{Ports: ports}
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

// serve gets ready, in order, and leaves a server running for each route.
func serve(c Config, events *relay.Queue, failed chan<- error) (ports []uint16, err error) {
	// Privilege goes before any path that the user named is opened.
	user := identity.User{UID: c.UID, GID: c.GID, Groups: c.Groups}
	if err := user.BecomeProxy(c.Own, psx.Syscall6); err != nil {
		return nil, fmt.Errorf("drop its privilege: %w", err)
	}
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	// The certificates are read before the sandbox has a process that could change them.
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("read the trusted certificates: %w; check SSL_CERT_FILE and SSL_CERT_DIR", err)
	}
	forwarders, mistakes := make([]*forwarder, len(c.Routes)), make([]error, len(c.Routes))
	var fetching sync.WaitGroup
	for i, route := range c.Routes {
		fetching.Go(func() { forwarders[i], mistakes[i] = newForwarder(route, roots, events.Add) })
	}
	fetching.Wait()
	if err := cmp.Or(mistakes...); err != nil {
		return nil, err
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // the BPF programs know only TCP
	open := new(atomic.Int32)
	for _, f := range forwarders {
		tcp, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		l := &listener{TCPListener: tcp.(*net.TCPListener), cgroup: c.Cgroup, open: open, record: f.recordReset}
		if err := l.selfTest(); err != nil {
			return nil, fmt.Errorf("ask the kernel whose a socket is (this needs CONFIG_INET_DIAG): %w", err)
		}
		server := &http.Server{
			Handler: f, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: time.Minute, DisableGeneralOptionsHandler: true,
			ConnState: func(_ net.Conn, state http.ConnState) {
				if state == http.StateClosed || state == http.StateHijacked {
					open.Add(-1)
				}
			},
		}
		go func() { failed <- server.Serve(l) }()
		ports = append(ports, endpoint(l.Addr()).Port())
	}
	return ports, nil
}
