// Package daemon starts and stops agentd.
package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/sandbox"
	"github.com/agentd/agentd/internal/server"
	"github.com/agentd/agentd/internal/version"
	"github.com/agentd/agentd/policy"
)

// UsageError is a mistake in the flags or the settings.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// Options are agentd's flags.
type Options struct {
	Config, Socket, StateDir, Engine string
	ExitWhenIdle                     time.Duration
}

// Run is the daemon, until a signal stops it.
func Run(o Options) error {
	if !slices.Contains(sandbox.Engines, o.Engine) {
		return UsageError(fmt.Sprintf("there is no engine %q; use one of: %s", o.Engine, strings.Join(sandbox.Engines, ", ")))
	}
	c, err := readConfig(o.Config)
	if err != nil {
		return UsageError(err.Error())
	}
	options := sandbox.Options{StateDir: o.StateDir, Engine: o.Engine, MaxSandboxes: c.Quotas.Sandboxes}
	if c.Baseline != "" {
		if options.Baseline, err = policy.ReadBaseline(c.Baseline); err != nil {
			return UsageError(err.Error())
		}
	}
	if err := server.CheckSocket(o.Socket); err != nil {
		return err
	}
	syscall.Umask(0o022)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Ignore(syscall.SIGPIPE) // whoever read its stderr may have gone

	m, err := sandbox.Open(options)
	if err != nil {
		return err
	}
	s, err := server.Start(m, o.Socket, c.Quotas.Requests)
	if err != nil {
		return errors.Join(err, m.Close())
	}
	slog.Info("agentd is ready", "version", version.Version, "engine", m.Host().Engine, "socket", o.Socket, "sandboxes", m.Count())
	debug.FreeOSMemory() // the kernel's type information is large, and needed only to load

	var check <-chan time.Time
	if o.ExitWhenIdle > 0 {
		check = time.Tick(o.ExitWhenIdle / 4)
	}
	idle := false
	for running := true; running && !idle; {
		select {
		case <-stop:
			running = false
		case <-check:
			idle = m.Count() == 0 && s.Idle() >= o.ExitWhenIdle
		}
	}
	s.Stop()
	if err := m.Close(); err != nil || o.ExitWhenIdle == 0 || m.Count() > 0 {
		return err
	}
	return m.Teardown()
}
