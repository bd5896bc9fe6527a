package starter

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/text/logins"
)

// Caller is whose tools are asked. Nothing in the workspace has a say.
type Caller struct {
	Workspace, Home string
	Environ         []string
	// As is set if root acts for the user.
	As *identity.User
}

func (c Caller) user() *user {
	u := newUser(c.Workspace, c.Home, c.Environ)
	u.as = c.As
	return u
}

// Registries returns the origins of the package registries that the tools are set to use.
func (c Caller) Registries() (origins []string, _ error) {
	u := c.user()
	var addresses []string
	for _, tool := range u.askTools() {
		addresses = append(addresses, tool.urls...)
	}
	// These tools are too slow to ask, or cannot tell.
	err := u.withRights(func() {
		for _, named := range (logins.User{Home: c.Home, Env: u.env}).Find().Named {
			if named.File == "" || !u.untrusted(named.File) {
				addresses = append(addresses, named.URL)
			}
		}
	})
	for _, address := range addresses {
		if origin, ok := originOf(address); ok && !slices.Contains(origins, origin) {
			origins = append(origins, origin)
		}
	}
	return origins, err
}

// originOf leaves of a URL only what a rule needs. A registry that is reached over ssh gets none.
func originOf(address string) (string, bool) {
	if _, plain := hostOf(address); !plain {
		return "", false
	}
	u, _ := url.Parse(strings.TrimPrefix(address, "sparse+")) // hostOf has
	host := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), schemePorts[u.Scheme]))
	return u.Scheme + "://" + host, u.Scheme == "http" || u.Scheme == "https"
}

// ghVariables are those by which gh finds its token, in a variable, a file or the desktop's keyring.
var ghVariables = []string{"GITHUB_TOKEN", "GH_CONFIG_DIR", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"}

// GitHubToken returns the one that gh has for github.com.
func (c Caller) GitHubToken() (string, error) {
	u := c.user()
	for _, entry := range c.Environ {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(ghVariables, name) {
			u.env[name] = value
		}
	}
	program, err := u.find([]string{"gh"}, cmp.Or(u.env["GH_CONFIG_DIR"], u.configDir()+"/gh"))
	if err != nil {
		return "", err
	}
	token, err := u.ask(program, "auth", "token", "--hostname", "github.com")
	return strings.TrimSpace(string(token)), err
}
