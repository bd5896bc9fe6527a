package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/helper/proxy"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/policy"
)

const proxyDied = "its credentials' proxy died"

// chooseProxied returns all that the sandbox's proxy is to serve, and enters it in the record.
func (s *Sandbox) chooseProxied(
	first *candidate, r api.CreateMessage, reachable []logins.Login,
) (c proxy.Config, warnings []string, _ error) {
	routes, unserved, err := s.chooseCredentials(first, r)
	if err != nil {
		return c, nil, api.BadPolicy.Errorf("%v", err)
	}
	var inPlace []proxy.Route
	for _, route := range routes {
		if route.InPlace() {
			inPlace = append(inPlace, route)
		} else {
			c.Routes = append(c.Routes, route)
		}
	}
	// The ports of the others are noted by their order.
	for _, route := range slices.Concat(c.Routes, inPlace) {
		s.record.Routes = append(s.record.Routes, state.Route{Env: route.Env, URLEnv: route.URLEnv})
	}
	var unused, unreached []string
	if c.Registries, unused, err = s.chooseRegistries(reachable, inPlace, r.Registries.Trust); err != nil {
		return c, nil, err
	}
	if first.mode == api.Launch {
		c.Upstream, unreached = s.chooseUpstream(r.Proxies)
	}
	return c, slices.Concat(unserved, unused, unreached), nil
}

// hasCredentialInPlace reports whether the sandbox may have to trust its proxy for one.
func hasCredentialInPlace(rules *policy.Rules, values map[string]string) bool {
	return slices.ContainsFunc(rules.Credentials, func(c policy.Credential) bool {
		return c.InPlace() && (values[c.Env] != "" || !c.FromCaller())
	})
}

func (s *Sandbox) chooseCredentials(
	first *candidate, r api.CreateMessage,
) (chosen []proxy.Route, warnings []string, err error) {
	record := &s.record
	for _, c := range record.Rules.Credentials {
		value, given := r.Credentials[c.Env]
		attached := first.mode != api.Launch
		holdsIt := slices.ContainsFunc(first.environ, func(v string) bool { return strings.HasPrefix(v, c.Env+"=") })
		hasValue := value != "" || !c.FromCaller()
		unreachable := hasValue && c.InPlace() && !s.policy().Reaches(c.Origin())
		switch {
		case attached && !c.Optional:
			return nil, nil, c.Errorf("attach cannot change a running process's environment, " +
				"so that cannot lead to the proxy; start the command with agentctl run")
		case attached && holdsIt:
			warnings = append(warnings, "the process holds "+c.Env+" itself, "+
				"since attach cannot change its environment; only agentctl run keeps that outside")
		case attached:
			record.Withheld = append(record.Withheld, c.Env)
		case !hasValue && !c.Optional:
			return nil, nil, c.Errorf("the variable is not set; export it (sudo needs --preserve-env=%s), "+
				"or add file, command or optional: true", c.Env)
		case unreachable && !c.Optional:
			return nil, nil, c.Errorf("the network rules do not allow %s; allow that, or add url_env", c.Address())
		case unreachable:
			warnings = append(warnings, c.Env+" is left out, since the network rules do not allow "+c.Address())
			record.Withheld = append(record.Withheld, c.Env)
		case hasValue:
			chosen = append(chosen, proxy.Route{Credential: c, Value: value, Rules: record.Rules.ProxyRules(c)})
		case !given:
			record.Withheld = append(record.Withheld, c.Env)
		}
	}
	return chosen, warnings, nil
}

// startProxy returns once the proxy has every value, and listens for the sandbox. The network layers know the proxy's
// cgroup by now.
func (s *Sandbox) startProxy(config proxy.Config) error {
	h := &s.helpers
	user := h.record.User
	config.UID, config.GID = user.UID, user.GID
	config.Groups, config.Own = user.Groups, h.m.brokerUID
	config.Cgroup = s.groups.workID
	config.Env = []string{"HOME=" + user.Home, "USER=" + user.Name, "PATH=" + policy.ToolPath}
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value := h.record.Site.Env[name]; value != "" {
			config.Env = append(config.Env, name+"="+value)
		}
	}
	ready, err := proxy.Start(h.m.proxy, h.dir, string(h.groups.proxy), s.spaces, config)
	if _, mistake := errors.AsType[*policy.Error](err); mistake {
		return api.BadPolicy.Errorf("%v", err)
	}
	if err != nil {
		return fmt.Errorf("start the credentials' proxy: %w", err)
	}
	for i, port := range ready.Ports {
		h.record.Routes[i].Port = port
	}
	h.record.Onward.ProxyPort = ready.OnwardPort
	if err := s.takeRegistries(ready); err != nil {
		return err
	}
	return errors.Join(h.m.folder.Save(h.record), h.dialProxy())
}

func (h *helpers) dialProxy() (err error) {
	if h.record.HasProxy() {
		h.proxy, err = relay.Dial(h.dir, proxy.Role, h.events.Add)
	}
	return err
}

// proxyGone never delivers for a sandbox without a proxy.
func (h *helpers) proxyGone() <-chan struct{} {
	if h.proxy == nil {
		return nil
	}
	return h.proxy.Gone()
}

// proxyVariables returns what leads a launched command to the proxy.
func proxyVariables(record *state.Record) map[string]string {
	set := map[string]string{}
	maps.Copy(set, record.Registries.Variables)
	for _, r := range record.Routes {
		set[r.Env] = policy.Credential{Env: r.Env, URLEnv: r.URLEnv}.Placeholder()
		if r.URLEnv != "" {
			set[r.URLEnv] = localURL(r.Port)
		}
	}
	for _, name := range record.Onward.Variables {
		set[name] = localURL(record.Onward.ProxyPort)
	}
	return set
}

func localURL(port uint16) string { return "http://127.0.0.1:" + strconv.Itoa(int(port)) }
