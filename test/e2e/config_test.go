//go:build e2e

package e2e

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const metrics = "127.0.7.1:9464"

func scrape() string {
	reply, err := http.Get("http://" + metrics + "/metrics")
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return string(text)
}

func TestConfigIsReloaded(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	c.Must(d.Start("--config", root.Write("agentd.yaml", "version: 1\n")))
	reload := func(config, op string) audit.Event {
		t.Helper()
		before := len(harness.Rows[audit.Event](root, "events", "--kind", "daemon", "--grep", "config"))
		root.Write("agentd.yaml", config)
		c.Must(syscall.Kill(d.PID(), syscall.SIGHUP))
		var events []audit.Event
		c.Until("the reload", func() bool {
			events = harness.Rows[audit.Event](root, "events", "--kind", "daemon", "--grep", "config")
			return len(events) > before
		})
		if events[before].Op != op {
			t.Fatalf("%q: %+v", config, events[before])
		}
		return events[before]
	}
	const taken = "127.0.7.1:9465"
	c.Shell("")
	if scrape() != "" {
		t.Error("metrics are served unasked")
	}
	root.Write("floor.yaml", "version: 1\nsyscalls: {deny: [uname]}\n")
	reload("baseline: floor.yaml\nmetrics: {listen: '"+metrics+
		"'}\nsinks: [{type: journald, name: away, address: /nonexistent}]\n", "reload")
	c.Refused("", "uname")
	page := scrape()
	wantText(c, page, "\nagentd_sandboxes 1\n", "\nagentd_events_lost_total 0\n",
		`agentd_decisions_total{kind="syscall",verdict="deny"} 1`,
		`agentd_decisions_total{kind="dns",verdict="deny"} 0`, `agentd_sink_lag_records{sink="away"} `)
	if strings.Contains(page, `agentd_sink_lag_records{sink="away"} 0`) {
		t.Error("a sink that is down has no lag")
	}

	echoHosts(c, taken)
	wantText(c, reload("basline: floor.yaml", "reload_failed").Reason, `agentd.yaml:1: unknown key "basline"`)
	c.Refused("", "uname")
	wantText(c, scrape(), "agentd_sandboxes")
	// Whoever holds a port cannot hold up the rest.
	wantText(c, reload("metrics: {listen: '"+taken+"'}", "metrics").Reason, "in use")
	c.Until("the sink to be missed", func() bool {
		return strings.Contains(root.OK(root.Ctl("events", "--kind", "daemon")), "sink_down")
	})
	if seen := harness.Rows[audit.Event](c, "events", "--kind", "daemon"); len(seen) != 1 || seen[0].Op != "start" {
		t.Errorf("a user sees %+v", seen)
	}
	c.Until("the baseline to go", func() bool { return c.Do(c.Confined("", "uname")).Status == 0 })
	wantText(c, scrape(), "agentd_sandboxes")
	reload("version: 1\n", "reload")
	c.Allowed("", "uname")
	if scrape() != "" {
		t.Error("metrics are still served")
	}
}

// The unit takes status 2 for a mistake in the config, and does not restart after it.
// SIGABRT is what its watchdog sends.
func TestCrashIsNotTakenForAMistake(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c, d := harness.NewAs(t, 0), harness.OwnDaemon(t)
	cmd := c.Command("agentd", "--socket", d.Socket, "--state-dir", d.State, "--config", os.DevNull)
	c.Start(cmd)
	c.Use(d)
	c.Until("the daemon", func() bool { return c.Do(c.Ctl("ps")).Status == 0 })
	c.Must(cmd.Process.Signal(syscall.SIGABRT))
	c.Wait(cmd)
	if cmd.ProcessState.Exited() {
		t.Errorf("agentd ended with %v", cmd.ProcessState)
	}
}

func TestTakenMetricsPortDoesNotStopTheStart(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, 0)
	const taken = "127.0.7.1:9466"
	echoHosts(c, taken)
	c.Must(d.Start("--config", c.Write("agentd.yaml", "metrics: {listen: '"+taken+"'}\n")))
	wantText(c, c.Plain("cat "+d.Log), "in use")
}

func TestDaemonNotifies(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.NewAs(t, 0)
	d, path := harness.OwnDaemon(t), filepath.Join(c.Home, "notify")
	systemd, err := net.ListenPacket("unixgram", path)
	c.Must(err)
	defer systemd.Close()
	cmd := c.Command("agentd", "--socket", d.Socket, "--state-dir", d.State, "--config", os.DevNull)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=300000")
	c.Start(cmd)
	await := func(state string) {
		t.Helper()
		c.Must(systemd.SetReadDeadline(time.Now().Add(time.Minute)))
		for message := make([]byte, 4096); !strings.HasPrefix(string(message), state); {
			_, _, err := systemd.ReadFrom(message)
			c.Must(err)
		}
	}
	await("READY=1")
	c.Use(d)
	c.OK(c.Ctl("ps"))
	await("WATCHDOG=1")
	c.Must(cmd.Process.Signal(syscall.SIGHUP))
	await("RELOADING=1\nMONOTONIC_USEC=")
	await("READY=1")
	c.Must(cmd.Process.Signal(syscall.SIGTERM))
	await("STOPPING=1")
	if status := c.Wait(cmd); status != 0 {
		t.Errorf("agentd exited %d", status)
	}
}
