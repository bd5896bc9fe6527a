package sandbox

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/network"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/helper/proxy"
	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/policy"
)

const (
	// maxLogins bounds the ports of a proxy.
	maxLogins = 64
	// These are in the sandbox's folder of certificates.
	trustPEM, trustJava = "certificates.pem", "certificates.p12"
)

// reachableLogins returns those of the caller's logins whose registry the rules allow.
func reachableLogins(first *candidate, offered []logins.Login, rules *policy.Rules) ([]logins.Login, error) {
	if len(offered) == 0 || first.mode != api.Launch {
		return nil, nil
	}
	hosts, err := policy.Compile(rules.NetworkRules())
	if err != nil {
		return nil, api.BadPolicy.Errorf("%v", err)
	}
	reachable := slices.DeleteFunc(slices.Clone(offered), func(login logins.Login) bool {
		origin, ok := policy.ParseOrigin(login.URL)
		return !ok || !hosts.Reaches(origin)
	})
	if len(reachable) > maxLogins {
		return nil, api.BadPolicy.Errorf("the policy allows more than %d registries that have a token; "+
			"allow only the hosts that the task needs", maxLogins)
	}
	return reachable, nil
}

// placeTrust gives the site a folder for certificates, so it precedes binding.
func (s *Sandbox) placeTrust() (err error) {
	forGroup := ownership{gid: s.record.User.GID, mode: 0o750}
	s.record.Site.Trust, err = s.makeFolder(s.m.folder.Trust(s.record.ID), forGroup)
	return err
}

// chooseRegistries returns the servers that the proxy is to stand in for, and enters them in the record.
func (s *Sandbox) chooseRegistries(
	reachable []logins.Login, inPlace []proxy.Route, trust logins.Trust,
) (chosen proxy.Registries, warnings []string, err error) {
	if len(reachable)+len(inPlace) == 0 {
		return chosen, nil, nil
	}
	lender, err := s.record.Rules.Lender()
	if err != nil {
		return chosen, nil, err
	}
	served := state.Registries{Variables: map[string]string{}}
	serverAt := func(origin policy.Origin) *proxy.Server {
		i := slices.IndexFunc(chosen.Servers, func(s proxy.Server) bool { return s.Address() == origin.Address() })
		if i < 0 {
			i = len(chosen.Servers)
			chosen.Servers = append(chosen.Servers, proxy.Server{Origin: origin})
			served.Diversions = append(served.Diversions, network.Diversion{Origin: origin})
		}
		return &chosen.Servers[i]
	}
	for _, route := range inPlace {
		server := serverAt(route.Origin())
		server.Credentials = append(server.Credentials, route)
	}
	for _, login := range reachable {
		origin, _ := policy.ParseOrigin(login.URL) // it is reachable
		if file := lender.Changeable(login.Files()); file != "" {
			warnings = append(warnings, fmt.Sprintf("the token for %s is not used, since the sandbox could change %s "+
				"and so have another secret sent; protect that file", origin.Host, file))
			continue
		}
		if !lender.Lends(login.NamedIn, login.Files()) {
			continue
		}
		if server := serverAt(origin); server.Origin == origin { // a port speaks TLS or does not
			server.Logins = append(server.Logins, login)
		}
		if login.CargoVariable != "" {
			served.Variables[login.CargoVariable] = settings.Placeholder
		}
	}
	site := s.record.Site
	if served.HasTLS() {
		served.JavaStore = filepath.Join(site.Trust, trustJava)
		for _, name := range policy.TrustVariables(trust.Yarn) {
			served.Variables[name] = filepath.Join(site.Trust, trustPEM)
		}
		trust.Files = slices.Concat(trust.Files, policy.NamedCertificates(site.Env),
			policy.NamedCertificates(s.record.Rules.SetEnv))
	}
	s.record.Registries = served
	chosen.Rules, chosen.Trust = s.record.Rules.NetworkRules(), trust
	return chosen, slices.Compact(warnings), nil
}

// trustSettings returns what the copies of the settings need to trust the proxy. yarn 1 prefers its own file to npm's
// variable, and later versions stop at the variable that would override that.
func (s *Sandbox) trustSettings() map[settings.Format]string {
	if !s.record.Registries.HasTLS() {
		return nil
	}
	return map[settings.Format]string{
		settings.Yarn1: fmt.Sprintf("cafile %q\n", filepath.Join(s.record.Site.Trust, trustPEM)),
	}
}

// takeRegistries notes where a proxy serves the registries, and leaves its certificates for the sandbox.
func (s *Sandbox) takeRegistries(ready *proxy.Ready) error {
	for i, port := range ready.RegistryPorts {
		s.record.Registries.Diversions[i].ProxyPort = port
	}
	if !s.record.Registries.HasTLS() {
		return nil
	}
	for name, content := range map[string][]byte{trustPEM: ready.Trust.PEM, trustJava: ready.Trust.Java} {
		name = filepath.Join(s.record.Site.Trust, name)
		if err := s.writeFile(name, content, ownership{mode: 0o644}); err != nil {
			return fmt.Errorf("save the certificates for the sandbox's registries: %w", err)
		}
	}
	return nil
}
