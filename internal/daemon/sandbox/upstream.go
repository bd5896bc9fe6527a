package sandbox

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/agentd/agentd/internal/daemon/network"
	"github.com/agentd/agentd/internal/helper/proxy"
	"github.com/agentd/agentd/internal/text/proxies"
	"github.com/agentd/agentd/policy"
)

// chooseUpstream decides how the caller's own proxies are reached, and enters that in the record. It follows the choice
// of credentials and registries.
func (s *Sandbox) chooseUpstream(offered proxies.Set) (chosen proxy.Upstream, warnings []string) {
	rules := s.record.Rules
	var onward network.Onward
	for _, name := range proxies.Variables {
		if slices.Contains(offered.Variables, name) && rules.KeepsVariable(name) {
			onward.Variables = append(onward.Variables, name)
		}
	}
	var addresses []string
	direct := true
	for _, u := range offered.URLs() {
		port, _ := strconv.ParseUint(u.Port(), 10, 16) // the rules refuse one that is too large
		onward.UpstreamPorts = append(onward.UpstreamPorts, uint16(port))
		addresses = append(addresses, u.Host)
		direct = direct && s.policy().Reaches(policy.Origin{Host: u.Hostname(), Port: uint16(port)})
	}
	if len(onward.Variables) == 0 || len(addresses) == 0 {
		return chosen, nil
	}
	chosen = proxy.Upstream{Set: offered, Rules: rules.UpstreamRules(addresses)}
	if err := checkUpstream(chosen.Rules, addresses); err != nil {
		return proxy.Upstream{}, []string{"your proxy is not used: " + err.Error()}
	}
	s.record.Upstreams = addresses
	// Where it can, the sandbox's traffic stays in the kernel. A policy may also name a proxy that runs inside.
	_, isPolicys := rules.SetEnv[onward.Variables[0]]
	chosen.Offered = !direct && !isPolicys || offered.HasPassword() || len(s.record.Registries.Diversions) > 0
	if chosen.Offered {
		s.record.Onward = onward
	}
	return chosen, nil
}

func checkUpstream(rules *policy.Rules, addresses []string) error {
	p, err := policy.Compile(rules)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		d, err := p.Target(address)
		if err != nil {
			return err
		}
		if !d.Allowed {
			return fmt.Errorf("%s refuses %s", d.Rule.Name, address)
		}
	}
	return nil
}
