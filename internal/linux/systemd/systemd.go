// Package systemd asks the service manager for the units that hold sandboxes.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	bus "github.com/godbus/dbus/v5"

	"github.com/agentd/agentd/internal/linux/proc"
)

const (
	// callTimeout outlasts a daemon-reload, during which systemd answers nobody.
	callTimeout = 25 * time.Second
	// stopTime lies between SIGTERM and SIGKILL when a scope is stopped.
	stopTime = 10 * time.Second
)

// Manages reports whether systemd is process 1, with this process's view of the cgroups.
func Manages() bool {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	theirs, _ := os.Readlink(proc.Path(1, "ns/mnt"))
	_, err := os.Stat("/run/systemd/system")
	return err == nil && proc.Cgroup(1) == "/init.scope" && ours == theirs
}

// Client connects when it is first used, and again if the connection has ended.
type Client struct {
	mu   sync.Mutex
	conn *dbus.Conn
}

func (c *Client) connect() (*dbus.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		if c.conn.Connected() {
			return c.conn, nil
		}
		c.conn.Close()
	}
	// A connection ends with its context, so only the wait for it has a deadline.
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(callTimeout, cancel).Stop()
	var err error
	c.conn, err = dbus.NewWithContext(ctx) // the system bus, or without one systemd's own socket
	return c.conn, err
}

func (c *Client) call(do func(context.Context, *dbus.Conn) error) error {
	conn, err := c.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return do(ctx, conn)
}

// job queues a job and waits for its end.
func (c *Client) job(verb, unit string, queue func(context.Context, *dbus.Conn, chan<- string) (int, error)) error {
	err := c.call(func(ctx context.Context, conn *dbus.Conn) error {
		ended := make(chan string, 1)
		if _, err := queue(ctx, conn, ended); err != nil {
			return err
		}
		select {
		case result := <-ended:
			if result != "done" {
				return fmt.Errorf("the job's result is %q", result)
			}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("no answer in %s", callTimeout)
		}
	})
	if err != nil {
		return fmt.Errorf("have systemd %s %s: %w; see journalctl -u %[2]s", verb, unit, err)
	}
	return nil
}

// StartSlice starts a slice. It fails if the slice is being stopped.
func (c *Client) StartSlice(name string) error {
	return c.job("start", name, func(ctx context.Context, conn *dbus.Conn, ended chan<- string) (int, error) {
		return conn.StartUnitContext(ctx, name, "fail", ended)
	})
}

// Scope is a transient unit whose cgroups beneath its own are left to agentd.
type Scope struct {
	Name, Slice, Description string
	// PID is the process that it starts with, which systemd moves into its cgroup.
	PID int
	// Controllers are enabled for it. Each costs the host something, so name only those in use.
	Controllers []string
	// Mount stays mounted at a shutdown until the scope has ended.
	Mount string
}

// StartScope returns when the scope runs. It lasts until it is empty or stopped.
func (c *Client) StartScope(s Scope) error {
	properties := []dbus.Property{
		dbus.PropDescription(s.Description), dbus.PropSlice(s.Slice), dbus.PropPids(uint32(s.PID)),
		{Name: "DelegateControllers", Value: bus.MakeVariant(append([]string{}, s.Controllers...))},
		{Name: "TasksMax", Value: bus.MakeVariant(uint64(math.MaxUint64))}, // limits are the policy's to set
		{Name: "TimeoutStopUSec", Value: bus.MakeVariant(uint64(stopTime.Microseconds()))},
		{Name: "RequiresMountsFor", Value: bus.MakeVariant([]string{s.Mount})},
		{Name: "CollectMode", Value: bus.MakeVariant("inactive-or-failed")},
	}
	return c.job("start", s.Name, func(ctx context.Context, conn *dbus.Conn, ended chan<- string) (int, error) {
		return conn.StartTransientUnitContext(ctx, s.Name, "fail", properties, ended)
	})
}

// Stop stops a unit, if there is one.
func (c *Client) Stop(unit string) error {
	err := c.job("stop", unit, func(ctx context.Context, conn *dbus.Conn, ended chan<- string) (int, error) {
		return conn.StopUnitContext(ctx, unit, "replace", ended)
	})
	if refusal, ok := errors.AsType[bus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	return err
}

// SetLimits sets numeric properties of a unit, such as MemoryMax, for as long as it runs.
func (c *Client) SetLimits(unit string, limits map[string]uint64) error {
	var properties []dbus.Property
	for name, value := range limits {
		properties = append(properties, dbus.Property{Name: name, Value: bus.MakeVariant(value)})
	}
	err := c.call(func(ctx context.Context, conn *dbus.Conn) error {
		return conn.SetUnitPropertiesContext(ctx, unit, true, properties...)
	})
	if err != nil {
		return fmt.Errorf("have systemd limit %s: %w", unit, err)
	}
	return nil
}

// Stopped reports whether a unit is known to have stopped, or to be stopping.
func (c *Client) Stopped(unit string) (stopped bool) {
	_ = c.call(func(ctx context.Context, conn *dbus.Conn) error { // without an answer it is not known
		state, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
		stopped = err == nil && state.Value.Value() != "active"
		return err
	})
	return stopped
}
