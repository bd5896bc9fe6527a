package logins

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

var (
	npmVariables   = []string{"npm_config_registry", "NPM_CONFIG_REGISTRY"}
	indexVariables = []string{
		"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX",
	}
	userInURL = text.LazyRegexp(`://[^/\s,|]*@`)
)

// BareAddresses returns a variable's value without the logins in its URLs, if it names registries. A tool that lost
// the whole variable would ask the public registry for private packages.
func BareAddresses(name, value string) (bare string, ok bool) {
	if name != "GOPROXY" && !slices.Contains(npmVariables, name) && !slices.Contains(indexVariables, name) {
		return "", false
	}
	bare = userInURL().ReplaceAllString(value, "://")
	return bare, bare != value && !strings.Contains(bare, "@")
}
