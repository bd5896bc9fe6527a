package agent

import (
	"slices"
	"testing"

	"github.com/agentd/agentd/policy"
)

// The daemon tells people to type agentctl and one of these.
func TestDaemonKnowsEachAgentsCommand(t *testing.T) {
	if !slices.Equal(Names(), policy.AgentProfiles) {
		t.Errorf("agentctl has %q, and the daemon names %q", Names(), policy.AgentProfiles)
	}
}
