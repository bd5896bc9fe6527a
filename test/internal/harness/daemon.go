package harness

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/agentd/agentd/internal/api"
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
