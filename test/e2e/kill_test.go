//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// killsPromptly shows that kill ends the last sandbox and its shell, in far less than the 30 s for which the daemon
// waits for a broker.
func killsPromptly(c *harness.Case, shell *harness.Shell) {
	c.Helper()
	const limit = 10 * time.Second
	kill := c.Ctl("kill", c.Sandbox)
	c.Start(kill)
	timer := time.AfterFunc(limit, func() { _ = kill.Process.Kill() })
	status := c.Wait(kill)
	if !timer.Stop() {
		c.Fatalf("kill had not returned after %v", limit)
	}
	if status != 0 {
		c.Fatalf("kill exited %d", status)
	}
	if status := c.Wait(shell.Cmd); status != 128+int(syscall.SIGKILL) {
		c.Errorf("the sandbox's shell exited %d", status)
	}
	controlAwaitEnd(c)
}

func TestKillDoesNotWaitForAStoppedBroker(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	shell := c.Shell("")
	record := filepath.Join(d.State, "sandboxes", controlRow(c).ID, "record.json")
	broker := helperPID(c, d, "broker")
	c.Must(syscall.Kill(broker, syscall.SIGSTOP))
	c.Until("the broker to stop", func() bool { return attachStatus(broker).Text("State") == "T (stopped)" })

	next := c.Write("../next.yaml", "version: 1\nfiles: {protect: [./a]}\n")
	reloading := c.Ctl("reload", c.Sandbox, "--policy", next)
	c.Start(reloading)
	// The daemon records a change just before it tells the broker.
	c.Until("the reload to begin", func() bool {
		var stored map[string]json.RawMessage
		text, err := os.ReadFile(record)
		return err == nil && json.Unmarshal(text, &stored) == nil && stored["change"] != nil
	})

	killsPromptly(c, shell)
	// The daemon gives up on the broker, and then removes it.
	if c.Wait(reloading) == 0 {
		t.Error("the reload succeeded without the broker")
	}
	c.Until("the broker to end", func() bool { return attachStatus(broker).Dead() })
	c.Allowed("", "true")
}

func TestKillDoesNotWaitForAnAttach(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	shell := c.Shell("view: shared") // which a running process can join

	// A thread that waits in vfork cannot be stopped, and this one waits until it is sent a line.
	target := attachStart(c, attachCommand(c, "vfork"))
	target.expect("waiting")
	joined := make(chan error, 1)
	go func() {
		_, err := api.NewClient(d.Socket).Join(c.Sandbox, api.JoinMessage{PID: target.pid})
		joined <- err
	}()
	isTraced := func() bool { return attachStatus(target.pid).Int("TracerPid") != 0 }
	c.Until("the attach to begin", isTraced)
	// Left alone, the attaching process would give up in time.
	tracer, err := os.FindProcess(attachStatus(target.pid).Int("TracerPid"))
	c.Must(err)
	c.Must(tracer.Signal(syscall.SIGSTOP))
	release := func() { _ = tracer.Signal(syscall.SIGCONT) } // the daemon may have ended it
	defer release()

	killsPromptly(c, shell)
	release()
	target.send("\n")
	c.Until("the attach to end", func() bool { return len(joined) > 0 })
	if err := <-joined; err != nil {
		c.Until("the process to be let go", func() bool { return !isTraced() })
	} else if status := c.Wait(target.Cmd); status != 128+int(syscall.SIGKILL) {
		t.Errorf("the process has joined the sandbox, and did not end with it: it exited %d", status)
	}
	c.Allowed("", "true")
}
