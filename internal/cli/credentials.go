package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text/secret"
)

// withhold keeps the values of credentials, by name, out of the sandbox. The policy replaces the variables
// of those names; this is about copies.
func (s *starting) withhold(values map[string]string, args []string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		holds := func(s string) bool { return secret.Copied(s, values[name]) }
		if slices.ContainsFunc(args, holds) {
			return fmt.Errorf("the command line holds the value of %s, which must stay outside the sandbox; put $%[1]s in single quotes, for a shell inside to expand", name)
		}
		s.env = slices.DeleteFunc(s.env, holds)
	}
	return nil
}

// leaveOut drops the variables of credentials that the sandbox has no proxy for.
func (s *starting) leaveOut(names []string) {
	for _, name := range names {
		if os.Getenv(name) != "" {
			say("%s is left out, since the sandbox started without it and must not hold it; start one with it set", name)
		}
		s.env = without(s.env, name)
	}
}

func without(env []string, name string) []string {
	return slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

// bypassProxies keeps clients from sending a credential's local URL to an HTTP proxy.
func bypassProxies(env []string) []string {
	const local = "127.0.0.1"
	values := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	if cmp.Or(values["http_proxy"], values["HTTP_PROXY"], values["all_proxy"], values["ALL_PROXY"]) == "" {
		return env
	}
	for _, name := range []string{"no_proxy", "NO_PROXY"} {
		// Clients differ in which they read first, so a new one must not hide the other's hosts.
		hosts := cmp.Or(values[name], values["no_proxy"], values["NO_PROXY"])
		if hosts != "*" && !slices.Contains(strings.Split(hosts, ","), local) {
			hosts = strings.TrimPrefix(hosts+","+local, ",")
		}
		env = append(without(env, name), name+"="+hosts)
	}
	return env
}
