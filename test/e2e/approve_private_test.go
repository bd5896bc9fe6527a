//go:build e2e

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestApprovalsAndGrantsThatWouldNotWorkSayWhy(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	addTestHost(c, "203.0.113.61")
	echoHosts(c, "127.0.10.1:7361", "127.0.10.2:7361", "203.0.113.61:7361")
	private := netip.MustParseAddr("127.0.10.1")
	c.SetAddresses("db.why.test", private)
	c.SetAddresses("both.why.test", private, netip.MustParseAddr("203.0.113.61"))
	c.SetAddresses("barred.why.test", netip.MustParseAddr("127.0.10.2"))
	steps := []string{"tcp db.why.test:7361", "tcp both.why.test:7361", "tcp barred.why.test:7361"}
	plainTalker(c).want("ok", steps...)
	inside := confinedTalker(c, `network: {ask: ["*.why.test:7361"], deny: [127.0.10.2]}`)
	inside.want("unknown", steps...)
	list := awaiting(c, "db.why.test", "both.why.test", "barred.why.test")

	refusal := c.Do(c.Ctl("approve", list[0].ID))
	wantFailure(c, refusal, 1, "private address 127.0.10.1")
	awaiting(c, "db.why.test", "both.why.test", "barred.why.test")
	inside.want("unknown", steps[0])
	_, advice, _ := strings.Cut(refusal.Err, "run: ")
	c.Plain(advice)
	inside.want("ok", steps[0])

	c.OK(c.Ctl("approve", list[1].ID))
	inside.want("ok", steps[1])

	refusal = c.Do(c.Ctl("approve", list[2].ID))
	if refusal.Status != 1 || strings.Contains(refusal.Err, "agentctl grant") {
		t.Errorf("approving a name at a denied address: %+v", refusal)
	}
	refusal = c.Do(c.Ctl("grant", c.Sandbox, "--allow-host", "barred.why.test:7361"))
	wantFailure(c, refusal, 2, "network.deny[127.0.10.2]")
	wantText(c, c.Do(c.Ctl("grant", c.Sandbox, "--allow-host", "*.why.test:7361")).Err, "only public addresses")
	inside.want("unknown", steps[2])
}
