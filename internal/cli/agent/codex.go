package agent

import (
	"crypto/sha256"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

var codex = Agent{
	Name: "codex", Title: "Codex", HookFile: codexHooks, Events: []string{codexEvent},
	prepare: prepareCodex, endpoint: codexEndpoint,
}

const (
	codexConfig = "~/.codex/config.toml"
	codexHooks  = "~/.codex/hooks.json"
	codexEvent  = "PostToolUse"
	// codexProvider stands for the model's URL in the settings. Codex reads no variable for that.
	codexProvider = "CODEX_PROVIDER"
)

// codexSettings is what matters here of its config.toml.
type codexSettings struct {
	BaseURL   string `json:"openai_base_url"`
	Provider  string `json:"model_provider"`
	Providers map[string]struct {
		BaseURL string `json:"base_url"`
		EnvKey  string `json:"env_key"`
	} `json:"model_providers"`
	Plugins map[string]struct {
		Enabled bool `json:"enabled"`
	} `json:"plugins"`
}

// model returns the URL that takes the place of OpenAI's, if any, and the variable with the key for it.
func (c codexSettings) model() (url, key string) {
	if provider, own := c.Providers[c.Provider]; own {
		return provider.BaseURL, provider.EnvKey
	}
	return c.BaseURL, "CODEX_API_KEY"
}

func (c codexSettings) usesPlugins() bool {
	for _, plugin := range c.Plugins {
		if plugin.Enabled {
			return true
		}
	}
	return false
}

// codexProfile returns the name of the file of settings that some arguments lay over the usual one, or "".
func codexProfile(args []string) string {
	for i, arg := range args {
		if name, joined := strings.CutPrefix(arg, "--profile="); joined {
			return name
		}
		if (arg == "-p" || arg == "--profile") && i+1 < len(args) {
			return args[i+1]
		}
	}
	return ""
}

func prepareCodex(s *Session, u User) {
	file := u.Locate(codexConfig)
	config := s.carry(file, file)
	if name := codexProfile(s.Args); name != "" {
		file = u.Locate("~/.codex/" + path.Base(name) + ".config.toml")
		config = merged(config, nil, s.carry(file, file))
	}
	s.allowServers(u, at(config, "mcp_servers"))
	settings := typed[codexSettings](config)
	url, key := settings.model()
	if origin, ok := policy.ParseOrigin(url); ok {
		s.addition.Network.Allow = append(s.addition.Network.Allow, origin.Address())
		s.addresses = map[string][]string{codexProvider: {origin.URL()}}
		if key != "" {
			s.addition.Credentials = []credential{{
				Env: key, Host: origin.Address(), HostEnv: codexProvider, Optional: true,
				Header: "Authorization: Bearer {}",
			}}
		}
	}

	// Its own sandbox cannot start inside this one, and it is updated outside.
	overrides := []string{`sandbox_mode="danger-full-access"`, "check_for_update_on_startup=false"}
	if !settings.usesPlugins() { // or it would fetch their catalogue
		overrides = append(overrides, "features.plugins=false")
	}
	hookKey, registered := codexHookKey(u)
	if !registered {
		hookKey = fmt.Sprintf(codexKeyForm, "/<session-flags>/config.toml", 0)
		hook := fmt.Sprintf(`hooks.%s=[{hooks=[{type="command",command=%q}]}]`, codexEvent, hookCommand("codex"))
		overrides = append(overrides, hook)
	}
	overrides = append(overrides,
		fmt.Sprintf("hooks.state={%q={trusted_hash=%q}}", hookKey, codexHookHash()))
	var flags []string
	// A shared background server would run its commands outside.
	if !slices.Contains(s.Args, "--no-daemon") {
		flags = []string{"--no-daemon"}
	}
	for _, override := range overrides {
		flags = append(flags, "-c", override)
	}
	s.prepend(flags...)
}

// Codex runs a hook only if its settings hold the hook's digest, under a key that says where it is registered. Giving
// that for agentctl's own leaves all others to be reviewed as usual.
const codexKeyForm = "%s:post_tool_use:%d:0"

// codexHookKey returns the key of the hook in the user's file, if it stands there just as setup writes it.
func codexHookKey(u User) (key string, registered bool) {
	file := u.Locate(codexHooks)
	settings, _ := readTree(file) // then it has none
	groups, _ := at(settings, "hooks")[codexEvent].([]any)
	ours := tree{"hooks": []any{tree{"type": "command", "command": hookCommand("codex")}}}
	group := slices.IndexFunc(groups, func(g any) bool { return reflect.DeepEqual(g, ours) })
	if u.Env["CODEX_HOME"] != "" { // Codex resolves that, and not its usual folder
		file = path.Join(glob.Resolve(path.Dir(file)), path.Base(file))
	}
	return fmt.Sprintf(codexKeyForm, file, group), group >= 0
}

func codexHookHash() string {
	const hook = `{"event_name":"post_tool_use","hooks":[{"async":false,"command":%q,"timeout":600,"type":"command"}]}`
	return fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Appendf(nil, hook, hookCommand("codex"))))
}

func codexEndpoint(u User, variable string) string {
	if variable != "OPENAI_BASE_URL" {
		return ""
	}
	config, _ := readTree(u.Locate(codexConfig)) // then it has none
	url, key := typed[codexSettings](config).model()
	if key == "OPENAI_API_KEY" {
		return url
	}
	return ""
}
