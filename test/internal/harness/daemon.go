package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/rig"
)

var ownDaemons atomic.Int32

// OwnDaemon returns a daemon for one test alone, not yet started. If the test fails, it shows what the daemon said.
func OwnDaemon(t testing.TB) *rig.Daemon {
	d := Rig.NewDaemon(fmt.Sprint("own-", ownDaemons.Add(1)))
	t.Cleanup(func() {
		if err := d.Teardown(); err != nil || t.Failed() {
			log, _ := os.ReadFile(d.Log)
			t.Errorf("teardown: %v; agentd said:\n%s", err, log)
		}
	})
	return d
}

// UserOf returns a case whose agentctl talks to that daemon.
func UserOf(t testing.TB, d *rig.Daemon, uid int) *Case {
	t.Helper()
	c := NewAs(t, uid)
	c.Use(d)
	return c
}

// Use makes the case's agentctl talk to that daemon.
func (c *Case) Use(d *rig.Daemon) { c.Env = append(c.Env, api.SocketVariable+"="+d.Socket) }

// Cgroup returns a cgroup of one of the daemon's sandboxes: "work", "broker" or "proxy".
func (c *Case) Cgroup(d *rig.Daemon, id, part string) cgroup.Group {
	c.Helper()
	tree, err := cgroup.Find(d.State)
	c.Must(err)
	if nested, err := os.Readlink(filepath.Join(d.State, "sandboxes", id, part)); err == nil { // in a container
		return cgroup.Group(nested)
	}
	return tree.Sandbox(id).Child(part)
}

// AwaitFreeze waits until a broker has frozen its sandbox, which it must do soon after a grant's end.
func (c *Case) AwaitFreeze(work cgroup.Group, grantEnds time.Time) {
	c.Helper()
	c.Until("the sandbox to be frozen", work.Paused)
	if late := time.Since(grantEnds); late > Scale(3*time.Second, 15*time.Second) {
		c.Errorf("the sandbox was frozen %v after the grant's end", late)
	}
}
