//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestOneUsersLossFailsNoOthersRun(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	loud, quiet := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, rig.OtherUID)
	loud.Must(d.Start())
	// It lies across a link, so that datagrams for it reach the nftables table.
	host, err := harness.Rig.NewHost()
	loud.Must(err)
	defer host.Close()
	flooder := loud.Shell("")
	const wait = "echo ready; until test -e enough; do sleep 0.1; done"
	bystander := attachReady(quiet, quiet.Confined("", wait, "--fail-on-denial"))
	sum := func(events []audit.Event) (count uint64) {
		for _, e := range events {
			count += e.Count
		}
		return count
	}
	lostBy := func(c *harness.Case) uint64 { return sum(c.Events(audit.Daemon, audit.Info, "")) }
	summary := func() api.Summary {
		s, err := api.NewClient(d.Socket).Summary(loud.Sandbox)
		loud.Must(err)
		return s
	}

	// Each flood is more than the kernel holds for a daemon that is stopped.
	const attempts = 60_000
	var happened uint64
	for _, attempt := range []string{
		`open("../notes.txt")`,
		`udp.sendto(b"x", ("` + host.IPv4.String() + `", 9))`,
	} {
		loud.Must(syscall.Kill(d.PID(), syscall.SIGSTOP))
		flooded := flooder.Succeeds(harness.Python(fmt.Sprintf(floodScript, attempts, attempt)))
		loud.Must(syscall.Kill(d.PID(), syscall.SIGCONT))
		if !flooded {
			t.Fatalf("%s was not refused", attempt)
		}
		happened += attempts
		recorded := sum(harness.Rows[audit.Event](loud, "events", "--denied", "--sandbox", loud.Sandbox))
		lost, said := lostBy(loud), summary().Lost
		if lost == 0 || recorded+lost != happened || said != lost {
			t.Errorf("%d refusals, %d recorded, %d lost; the summary says %d", happened, recorded, lost, said)
		}
		// The next flood reaches the second network layer, whose refusals take another way.
		tree, _ := treeOf(loud, d)
		detachPrograms(loud, tree)
	}
	wantText(loud, loud.OK(loud.Ctl("events", "--sandbox", loud.Sandbox, "--kind", "daemon")), "nftables")
	quiet.Write("enough", "")
	if status := quiet.Wait(bystander.Cmd); status != 0 || lostBy(quiet) != 0 {
		t.Errorf("the other user's run exited %d, and lost %d events", status, lostBy(quiet))
	}

	before := summary().Lost
	d.Stop(syscall.SIGTERM)
	loud.Must(d.Start())
	if after := summary().Lost; after != before {
		t.Errorf("a restart changed the loss from %d to %d", before, after)
	}
}

const floodScript = `
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(%d):
    try:
        %s
        exit(1)
    except PermissionError:
        pass
`
