package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/helper/proxy"
	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/policy"
)

const (
	// placeholder is the same in every sandbox, since some agents ask about each key that is new to them.
	placeholder = "agentd-placeholder-not-a-secret"
	proxyDied   = "The sandbox was ended because its credentials' proxy died."
)

// route is a credential that the sandbox's proxy serves.
type route struct {
	Env    string `json:"env"`
	URLEnv string `json:"url_env"`
	Port   uint16 `json:"port"`
}

var notItsProxy = policy.Decision{Rule: &policy.Rule{Name: "agentd:credentials", Reason: "This port belongs to the proxy for another sandbox's credentials."}}

func (s *Sandbox) proxyGroup() cgroup.Group { return s.group.Child(proxy.Role) }

// proxyID returns the id of the proxy's cgroup, or 0 if the sandbox has none.
func (s *Sandbox) proxyID() (uint64, error) {
	if len(s.Routes) == 0 {
		return 0, nil
	}
	return s.proxyGroup().ID()
}

// chooseCredentials returns those that the proxy is to serve, and enters them in the record.
func (s *Sandbox) chooseCredentials(first *newcomer, r api.CreateRequest) (chosen []proxy.Route, warnings []string, err error) {
	for _, c := range s.Rules.Credentials {
		holds := func(entry string) bool { return strings.HasPrefix(entry, c.Env+"=") }
		switch value, given := r.Credentials[c.Env]; {
		case r.Mode != api.Launch && !c.Optional:
			return nil, nil, c.Errorf("attach cannot change a running process's environment, so %s cannot lead to the proxy; start the command with agentctl run", c.URLEnv)
		case r.Mode != api.Launch:
			if slices.ContainsFunc(first.environ, holds) {
				warnings = append(warnings, "the process holds "+c.Env+" itself, since attach cannot change its environment; only agentctl run keeps that outside")
			} else {
				s.Withheld = append(s.Withheld, c.Env)
			}
		case value == "" && c.FromCaller() && !c.Optional:
			return nil, nil, c.Errorf("the variable is not set; export it (sudo needs --preserve-env=%s), or add file, command or optional: true", c.Env)
		case value != "" || !c.FromCaller():
			chosen = append(chosen, proxy.Route{Credential: c, Value: value, Rules: s.Rules.ProxyRules(c)})
			s.Routes = append(s.Routes, route{Env: c.Env, URLEnv: c.URLEnv})
		case !given:
			s.Withheld = append(s.Withheld, c.Env)
		}
	}
	return chosen, warnings, nil
}

// startProxy returns once the proxy has every value and listens. The network layers know its cgroup by now.
func (s *Sandbox) startProxy(routes []proxy.Route) error {
	config := proxy.Config{
		UID: s.User.UID, GID: s.User.GID, Groups: s.User.Groups, Own: s.m.brokerUID, Cgroup: s.cgroupID, Routes: routes,
		Env: []string{"HOME=" + s.User.Home, "USER=" + s.User.Name, "PATH=" + policy.ToolPath},
	}
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value := s.Site.Env[name]; value != "" {
			config.Env = append(config.Env, name+"="+value)
		}
	}
	ports, err := proxy.Start(s.m.proxy, s.dir(), s.proxyGroup(), config)
	if _, mistake := errors.AsType[*policy.Error](err); mistake {
		return api.BadPolicy.Errorf("%v", err)
	} else if err != nil {
		return fmt.Errorf("start the credentials' proxy: %w", err)
	}
	for i, port := range ports {
		s.Routes[i].Port = port
	}
	return errors.Join(s.m.state.save(&s.record), s.dialProxy())
}

func (s *Sandbox) dialProxy() (err error) {
	if len(s.Routes) > 0 {
		s.proxy, err = relay.Dial(s.dir(), proxy.Role, s.add)
	}
	return err
}

// proxyGone never delivers for a sandbox without a proxy.
func (s *Sandbox) proxyGone() <-chan struct{} {
	if s.proxy == nil {
		return nil
	}
	return s.proxy.Gone()
}

// syncHelpers returns when the broker's and the proxy's events so far have been handled. A dead one has
// nothing more to say.
func (s *Sandbox) syncHelpers() {
	if s.broker != nil {
		_ = s.broker.Sync()
	}
	if s.proxy != nil {
		_ = s.proxy.Sync()
	}
}

// environment returns the rules for the environment of a command that is launched.
func (s *Sandbox) environment() *policy.Rules {
	set := map[string]string{}
	for _, r := range s.Routes {
		set[r.Env], set[r.URLEnv] = placeholder, "http://127.0.0.1:"+strconv.Itoa(int(r.Port))
	}
	return s.policy().EnvRules(set)
}

func (s *Sandbox) credentialNames() (names []string) {
	for i := range s.Routes {
		names = append(names, s.Routes[i].Env)
	}
	return names
}
