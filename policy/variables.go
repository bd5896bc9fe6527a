package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// mover says that a variable moves a path in the home folder, and all beneath it.
type mover struct {
	// variable may be followed by a path, where its value is a folder further up.
	variable string
	usual    string
}

const usualCache = "~/.cache"

// xdgMovers move the folders that many programs share.
var xdgMovers = []mover{
	{"XDG_CACHE_HOME", usualCache},
	{"XDG_CONFIG_HOME", "~/.config"},
	{"XDG_DATA_HOME", "~/.local/share"},
	{"XDG_STATE_HOME", "~/.local/state"},
}

// movers lets the built-in profiles name each path once, at its usual place. Of two that apply, a tool heeds the later.
var movers = slices.Concat(xdgMovers, []mover{
	// Toolchains and their stores.
	{"ASDF_DATA_DIR", "~/.asdf"},
	{"BUN_INSTALL", "~/.bun"},
	{"BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache"},
	{"CARGO_HOME", "~/.cargo"},
	{"CCACHE_DIR", "~/.cache/ccache"},
	{"COMPOSER_CACHE_DIR", "~/.cache/composer"},
	{"COREPACK_HOME", "~/.cache/node/corepack"},
	{"CYPRESS_CACHE_FOLDER", "~/.cache/Cypress"},
	{"DENO_DIR", "~/.cache/deno"},
	{"FNM_DIR", "~/.local/share/fnm"},
	{"GEM_HOME", "~/.gem/ruby"},
	{"GOCACHE", "~/.cache/go-build"},
	{"GOENV", "~/.config/go/env"},
	{"GOPATH", "~/go"},
	{"GOMODCACHE", "~/go/pkg/mod"},
	{"GRADLE_USER_HOME", "~/.gradle"},
	{"MISE_DATA_DIR", "~/.local/share/mise"},
	{"NPM_CONFIG_CACHE", "~/.npm"},
	{"npm_config_cache", "~/.npm"},
	{"NUGET_PACKAGES", "~/.nuget/packages"},
	{"NVM_DIR", "~/.nvm"},
	{"PIP_CACHE_DIR", "~/.cache/pip"},
	{"PIPX_HOME", "~/.local/share/pipx"},
	{"PLAYWRIGHT_BROWSERS_PATH", "~/.cache/ms-playwright"},
	{"PNPM_HOME", "~/.local/share/pnpm"},
	{"npm_config_store_dir", "~/.local/share/pnpm/store"},
	{"pnpm_config_store_dir", "~/.local/share/pnpm/store"},
	{"POETRY_CACHE_DIR", "~/.cache/pypoetry"},
	{"PRE_COMMIT_HOME", "~/.cache/pre-commit"},
	{"PUB_CACHE", "~/.pub-cache"},
	{"PUPPETEER_CACHE_DIR", "~/.cache/puppeteer"},
	{"PYENV_ROOT", "~/.pyenv"},
	{"RBENV_ROOT", "~/.rbenv"},
	{"RUSTUP_HOME", "~/.rustup"},
	{"SCCACHE_DIR", "~/.cache/sccache"},
	{"SDKMAN_DIR", "~/.sdkman"},
	{"UV_CACHE_DIR", "~/.cache/uv"},
	{"UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python"},
	{"UV_TOOL_DIR", "~/.local/share/uv/tools"},
	{"VOLTA_HOME", "~/.volta"},
	{"YARN_CACHE_FOLDER", "~/.cache/yarn"},
	{"YARN_GLOBAL_FOLDER", "~/.yarn/berry"},
	// Agents.
	{"CLAUDE_CONFIG_DIR", "~/.claude"},
	{"CLAUDE_CONFIG_DIR/.claude.json", "~/.claude.json"},
	{"CODEX_HOME", "~/.codex"},
	{"GEMINI_CLI_HOME/.gemini", "~/.gemini"},
	// Settings and credentials.
	{"AWS_CONFIG_FILE", "~/.aws/config"},
	{"AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"},
	{"AZURE_CONFIG_DIR", "~/.azure"},
	{"CLOUDSDK_CONFIG", "~/.config/gcloud"},
	{"DOCKER_CONFIG", "~/.docker"},
	{"GH_CONFIG_DIR", "~/.config/gh"},
	{"GIT_CONFIG_GLOBAL", "~/.gitconfig"},
	{"GNUPGHOME", "~/.gnupg"},
	{"INPUTRC", "~/.inputrc"},
	{"KUBECONFIG", "~/.kube/config"},
	{"NETRC", "~/.netrc"},
	{"NPM_CONFIG_USERCONFIG", "~/.npmrc"},
	{"npm_config_userconfig", "~/.npmrc"},
	{"PASSWORD_STORE_DIR", "~/.password-store"},
	{"PGPASSFILE", "~/.pgpass"},
	{"XAUTHORITY", "~/.Xauthority"},
	{"ZDOTDIR/.zprofile", "~/.zprofile"},
	{"ZDOTDIR/.zshenv", "~/.zshenv"},
	{"ZDOTDIR/.zshrc", "~/.zshrc"},
})

// listVariables hold several paths, with colons between them.
var listVariables = []string{"GOPATH", "KUBECONFIG"}

func (m mover) name() string {
	name, _, _ := strings.Cut(m.variable, "/")
	return name
}

// relocation is a mover whose variable is set.
type relocation struct {
	mover
	to string
	// guessed says that the value is relative, and so is right only for a program that runs in the workspace.
	guessed bool
}

// relocations returns what the site's variables move.
func (s Site) relocations() (list []relocation) {
	for _, m := range movers {
		name, below, _ := strings.Cut(m.variable, "/")
		values := []string{s.Env[name]}
		if slices.Contains(listVariables, name) {
			values = strings.Split(s.Env[name], ":")
			slices.Reverse(values) // a tool heeds the first
		}
		for _, value := range values {
			r := relocation{mover: m, to: path.Join(s.expandHome(value), below), guessed: isRelative(value)}
			if value == "" || r.guessed && slices.Contains(xdgMovers, m) || isDeviceName(r.to) {
				continue
			}
			if r.guessed {
				r.to = path.Join(s.Workspace, r.to)
			}
			list = append(list, r)
		}
	}
	return list
}

// isDeviceName reports whether a path is like /dev/null or /proc/self/fd/3, with which a variable turns a file off.
func isDeviceName(name string) bool {
	return glob.Within(name, "/proc") || glob.Within(name, "/dev") && !strings.HasPrefix(name, "/dev/shm/")
}

// apply returns where r puts what a pattern that starts with ~ names, or the part of that which r moves.
func (r relocation) apply(pattern string) (moved string, applies bool) {
	if rest, ok := strings.CutPrefix(pattern, r.usual); ok && (rest == "" || rest == "*" || rest[0] == '/') {
		return glob.Escape(r.to) + rest, true
	}
	return glob.Escape(r.to), glob.Within(r.usual, pattern)
}

// Locate returns where the site's tools look for what is usually at a path such as ~/.config/git/config.
func (s Site) Locate(usual string) string { return s.locate(usual, s.relocations()) }

func (s Site) locate(usual string, moves []relocation) string {
	found := s.expandHome(usual)
	for _, r := range moves {
		if !r.guessed && glob.Within(usual, r.usual) {
			found = path.Join(r.to, usual[len(r.usual):])
		}
	}
	return found
}
