// Package daemon starts, reconfigures and stops agentd.
package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/sink"
	"github.com/agentd/agentd/internal/daemon/cmdline"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/metrics"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/daemon/server"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/version"
)

// UsageError is a mistake in the flags or the settings.
type UsageError string

func (e UsageError) Error() string { return string(e) }

type daemon struct {
	cmdline.Options
	manager *sandbox.Manager
	server  *server.Server
	sinks   *sink.Set
	metrics *metrics.Server
}

// check reads a config as the daemon would.
func check(config string) error {
	if _, err := readConfig(config); err != nil {
		return UsageError(err.Error())
	}
	return nil
}

// run is the daemon, until a signal stops it.
func run(o cmdline.Options) error {
	if !slices.Contains(engine.Names, engine.Name(o.Engine)) {
		return UsageError(fmt.Sprintf("there is no engine %q; use one of: auto, lsm, landlock", o.Engine))
	}
	// Go ends a crash, or a watchdog's SIGABRT, with status 2, which the unit takes for a mistake in the
	// config and does not restart after. So it ends by a signal, and without a core of users' environments.
	if err := syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}); err != nil {
		return fmt.Errorf("turn off core dumps: %w", err)
	}
	debug.SetTraceback("crash")
	stop, reload := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(reload, syscall.SIGHUP)
	// Whoever read its stderr may have gone. Were the signal ignored, tools would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	c, err := readConfig(o.Config)
	if err != nil {
		return UsageError(err.Error())
	}
	if err := server.CheckSocket(o.Socket); err != nil {
		return err
	}
	syscall.Umask(0o022)
	// What root left open when it started the daemon must not reach users' brokers and tools.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("keep inherited descriptors from children: %w", err)
	}

	d := &daemon{Options: o}
	if d.manager, err = sandbox.Open(o.StateDir, engine.Name(o.Engine)); err != nil {
		return err
	}
	d.server, d.sinks = server.New(d.manager), sink.New(d.manager.Log.Log, o.StateDir, d.manager.Log.Add)
	d.metrics = metrics.New(d.manager, d.sinks)
	// No sandbox can be asked for before the baseline is in place.
	err = d.apply(c)
	if err == nil {
		err = d.server.Listen(o.Socket)
	}
	if err == nil {
		slog.Info("agentd is ready", "version", version.Version, "engine", d.manager.Host().Engine, "socket", o.Socket,
			"sandboxes", d.manager.Count())
		notify(systemd.SdNotifyReady)
		debug.FreeOSMemory() // the kernel's type information is large, and needed only to load
		d.serve(stop, reload)
	}
	return errors.Join(err, d.close(), d.manager.Release())
}

// apply has changed nothing if it fails.
func (d *daemon) apply(c config) error {
	if err := d.manager.WatchAgents(c.agents); err != nil {
		return err
	}
	d.manager.Configure(sandbox.Settings{Organisation: c.organisation, MaxSandboxes: c.sandboxes})
	// Any user can take the port, and must not be able to keep the daemon or a new baseline out with it.
	if err := d.metrics.Listen(c.metrics); err != nil {
		slog.Error("the metrics' address is not in force", "error", err)
		d.manager.Log.Add(audit.Event{Facts: audit.Facts{
			Kind: audit.Daemon, Op: "metrics", Verdict: audit.Info, Target: c.metrics,
			Reason: "The config is in force, but for this: " + err.Error() + ".",
		}})
	}
	d.Config = c.file // a default config that was once read must not vanish, and take the baseline with it
	d.server.SetRate(c.requests)
	d.manager.Log.Retain(c.retention)
	d.manager.Layers.Bound(c.caches)
	d.manager.Changes.Bound(c.checkpoints)
	d.sinks.Apply(c.sinks)
	return nil
}

func (d *daemon) serve(stop, reload <-chan os.Signal) {
	watchdog, _ := systemd.SdWatchdogEnabled(false) // 0 if there is none, and then there are no ticks
	alive, idle := time.Tick(watchdog/3), time.Tick(d.ExitWhenIdle/4)
	for {
		select {
		case <-stop:
			return
		case <-reload:
			d.reload()
		case <-alive:
			d.manager.Ping()
			notify(systemd.SdNotifyWatchdog)
		case <-idle:
			if d.manager.Idle() && d.server.Idle() >= d.ExitWhenIdle {
				return
			}
		}
	}
}

func (d *daemon) reload() {
	notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
	op, reason := audit.OpReload, "The config was read again."
	status := ""
	c, err := readConfig(d.Config)
	if err == nil {
		err = d.apply(c)
	}
	d.metrics.ConfigStale.Store(err != nil)
	if err != nil {
		op, reason = "reload_failed", "The old config stays in force, because the new one is wrong: "+err.Error()
		status = text.Line(reason)
		slog.Error("the old config stays in force", "error", err)
	}
	d.manager.Log.Note(op, reason)
	notify(systemd.SdNotifyReady + "\nSTATUS=" + status)
}

// close leaves the sandboxes confined. The sinks go last, so that they can ship the last events.
func (d *daemon) close() error {
	notify(systemd.SdNotifyStopping)
	d.server.Stop()
	err := errors.Join(d.metrics.Listen(""), d.manager.Close())
	d.sinks.Close()
	d.manager.Layers.Close()
	d.manager.Changes.Close()
	if err != nil || d.ExitWhenIdle == 0 || !d.manager.Idle() {
		return err
	}
	return d.manager.Teardown()
}

// notify does nothing unless systemd started the daemon.
func notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		slog.Warn("cannot reach systemd", "error", err)
	}
}
