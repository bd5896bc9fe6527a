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
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/policy"
)

const proxyDied = "its credentials' proxy died"

// chooseCredentials returns those that the proxy is to serve, and enters them in the record.
func chooseCredentials(
	record *state.Record, first *candidate, r api.CreateMessage,
) (chosen []proxy.Route, warnings []string, err error) {
	for _, c := range record.Rules.Credentials {
		value, given := r.Credentials[c.Env]
		attached := first.mode != api.Launch
		holdsIt := slices.ContainsFunc(first.environ, func(v string) bool { return strings.HasPrefix(v, c.Env+"=") })
		switch {
		case attached && !c.Optional:
			return nil, nil, c.Errorf("attach cannot change a running process's environment, "+
				"so %s cannot lead to the proxy; start the command with agentctl run", c.URLEnv)
		case attached && holdsIt:
			warnings = append(warnings, "the process holds "+c.Env+" itself, "+
				"since attach cannot change its environment; only agentctl run keeps that outside")
		case attached:
			record.Withheld = append(record.Withheld, c.Env)
		case value == "" && c.FromCaller() && !c.Optional:
			return nil, nil, c.Errorf("the variable is not set; export it (sudo needs --preserve-env=%s), "+
				"or add file, command or optional: true", c.Env)
		case value != "" || !c.FromCaller():
			chosen = append(chosen, proxy.Route{Credential: c, Value: value, Rules: record.Rules.ProxyRules(c)})
			record.Routes = append(record.Routes, state.Route{Env: c.Env, URLEnv: c.URLEnv})
		case !given:
			record.Withheld = append(record.Withheld, c.Env)
		}
	}
	return chosen, warnings, nil
}

// startProxy returns once the proxy has every value, and listens for the cgroup whose id is work. The network layers
// know the proxy's own by now.
func (h *helpers) startProxy(routes []proxy.Route, registries proxy.Registries, work uint64) error {
	user := h.record.User
	config := proxy.Config{
		UID: user.UID, GID: user.GID, Groups: user.Groups, Own: h.m.brokerUID, Cgroup: work, Routes: routes,
		Registries: registries,
		Env:        []string{"HOME=" + user.Home, "USER=" + user.Name, "PATH=" + policy.ToolPath},
	}
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value := h.record.Site.Env[name]; value != "" {
			config.Env = append(config.Env, name+"="+value)
		}
	}
	ready, err := proxy.Start(h.m.proxy, h.dir, string(h.groups.proxy), config)
	if _, mistake := errors.AsType[*policy.Error](err); mistake {
		return api.BadPolicy.Errorf("%v", err)
	}
	if err != nil {
		return fmt.Errorf("start the credentials' proxy: %w", err)
	}
	for i, port := range ready.Ports {
		h.record.Routes[i].Port = port
	}
	if err := h.takeRegistries(ready); err != nil {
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
		set[r.Env] = settings.Placeholder
		set[r.URLEnv] = "http://127.0.0.1:" + strconv.Itoa(int(r.Port))
	}
	return set
}
