package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/addrclass"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// previewPatience bounds the lookups that an approval or a grant waits for.
const previewPatience = 5 * time.Second

// obstacle is why an allowed name cannot be reached: what the rules say of one of its addresses.
type obstacle struct {
	addr     netip.Addr
	decision policy.Decision
}

func (o obstacle) String() string {
	if o.decision.Rule.Reason != "" {
		return fmt.Sprintf("at %s, by %s. %s", o.addr, o.decision.Rule.Name, o.decision.Rule.Reason)
	}
	return fmt.Sprintf("at %s, by %s.", o.addr, o.decision.Rule.Name)
}

// findObstacle looks a name up, and reports whether p refuses all of its addresses on all of the ports.
// A name without an address has no obstacle: it fails as it would unconfined.
func (s *Sandbox) findObstacle(
	ctx context.Context, p *policy.Policy, name string, ports []policy.Ports,
) (o obstacle, found bool) {
	if !p.Lookup(name).Allowed { // then it must not leave the host
		return o, false
	}
	for _, addr := range s.names.Preview(ctx, name, p) {
		open, d := p.Admit(name, addr)
		if d.Allowed && anyOverlap(open, ports) {
			return obstacle{}, false
		}
		if d.Allowed { // on other ports
			d = p.Host(name, addr, ports[0].UDP, ports[0].High)
		}
		o, found = obstacle{addr, d}, true
	}
	return o, found
}

func anyOverlap(some, others []policy.Ports) bool {
	return slices.ContainsFunc(some, func(a policy.Ports) bool {
		return slices.ContainsFunc(others, func(b policy.Ports) bool {
			return a.UDP == b.UDP && a.Low <= b.High && b.Low <= a.High
		})
	})
}

// CheckApproval refuses an approval after which, under p, the retry would fail. The sandbox chose the
// name, and whoever runs its name server chooses the address, so approving a name opens no private one.
func (s *Sandbox) CheckApproval(sandboxID, requestID string, r policy.Ask, p *policy.Policy) error {
	if r.Op != policy.Connect {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), previewPatience)
	defer cancel()
	o, found := s.findObstacle(ctx, p, r.Target, r.Ports)
	if !found {
		return nil
	}
	message := fmt.Sprintf("request %s was not approved, because %s would still be refused %s",
		requestID, r.Target, o)
	deniedByAddress := !p.Host("", o.addr, r.Ports[0].UDP, r.Ports[0].High).Unlisted()
	if addrclass.Of(o.addr) == addrclass.Private && !deniedByAddress && p.Grants() != policy.GrantsNone {
		command := []string{"agentctl", "grant", sandboxID}
		for _, ports := range r.Ports {
			command = append(command, "--allow-host", ports.Entry(r.Target))
		}
		message += " If that is the host you mean, run: " + text.Command(command)
	}
	return api.Conflict.Errorf("%s", message)
}

// CheckGrant refuses a grant of a name that p would not let the sandbox reach. What a wildcard
// leads to cannot be known, so that gets a warning.
func (s *Sandbox) CheckGrant(entries []string, p *policy.Policy) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), previewPatience)
	defer cancel()
	for _, entry := range entries {
		d, err := policy.ParseDestination(entry)
		switch {
		case err != nil:
			return nil, api.BadPolicy.Errorf("%v", err)
		case d.Wildcard && !p.Private:
			warnings = append(warnings,
				entry+" reaches only public addresses; for a private one, grant the name itself")
		case d.Wildcard, d.Name == "", ctx.Err() != nil:
		default:
			o, found := s.findObstacle(ctx, p, d.Name, d.Ports)
			if found {
				return nil, api.BadPolicy.Errorf("nothing was granted, because %s would still be refused %s",
					entry, o)
			}
		}
	}
	return warnings, nil
}
