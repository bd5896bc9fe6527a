package cli

import (
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/advise/starter"
	"github.com/agentd/agentd/internal/text/proxies"
	"github.com/agentd/agentd/policy"
)

// credentialValues returns what the policy's credentials take from the caller.
func credentialValues(spec *policy.Spec, caller starter.Caller) (map[string]string, error) {
	const gh = "GH_TOKEN"
	getenv := os.Getenv
	if spec.Uses("gh") && os.Getenv(gh) == "" {
		token, err := caller.GitHubToken()
		if err != nil {
			return nil, fmt.Errorf("the preset gh needs your token, but %w; run gh auth login, or set %s", err, gh)
		}
		getenv = func(name string) string {
			if name == gh {
				return token
			}
			return os.Getenv(name)
		}
	}
	values, warnings := spec.CredentialValues(getenv)
	sayEach(warnings)
	return values, nil
}

// findProxies returns those that the sandbox's variables would name.
func findProxies(spec *policy.Spec) proxies.Set {
	found, unfit := proxies.Find(func(name string) string {
		if value, set := spec.Sets(name); set {
			return value
		}
		return os.Getenv(name)
	})
	for _, name := range unfit {
		say("%s is not the URL of an HTTP or SOCKS5 proxy, so agentd does not use it; "+
			"in a password, write characters such as / and # as %%2F and %%23", name)
	}
	return found
}
