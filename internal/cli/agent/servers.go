package agent

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// server is an MCP server, as the three agents spell one.
type server struct {
	Enabled *bool             `json:"enabled"`
	URL     string            `json:"url"`
	HTTPURL string            `json:"httpUrl"`
	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
	Headers map[string]string `json:"headers"`
	// Codex names the variables that it passes on.
	EnvVars   []string `json:"env_vars"`
	BearerEnv string   `json:"bearer_token_env_var"`
}

var (
	// fetchers download what they run.
	fetchers      = []string{"npx", "pnpx", "bunx", "uvx", "pipx"}
	scriptEndings = []string{".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".sh", ".jar"}
	// manifests mark the folder that holds a script's libraries.
	manifests = []string{"package.json", "pyproject.toml", "pyvenv.cfg"}
	// libraries are the folders of what a package has installed.
	libraries = []string{"node_modules", ".venv", "venv", ".pnpm"}

	reference = text.LazyRegexp(`\$\{?([A-Za-z_]\w*)`)
)

// allowServers allows the host of each remote server, and the code of each local one. What a server is to work on, such
// as a folder among its arguments, is the agent's to use as well, and so is left to the policy.
func (s *Session) allowServers(u User, servers tree) {
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		m := typed[server](at(servers, name))
		if m.Enabled != nil && !*m.Enabled {
			continue
		}
		if origin, ok := policy.ParseOrigin(cmp.Or(m.HTTPURL, m.URL)); ok {
			s.addition.Network.Allow = append(s.addition.Network.Allow, origin.Address())
		}
		if slices.Contains(fetchers, path.Base(m.Command)) {
			s.Presets = []string{"packages"}
		}
		s.allowCode(u, name, m.Command)
		for _, arg := range m.Args {
			if slices.Contains(scriptEndings, path.Ext(arg)) {
				s.allowCode(u, name, arg)
			}
		}
		for _, variable := range m.variables() {
			s.Needs[variable] = "the MCP server " + name
		}
	}
}

func (m server) variables() []string {
	names := append(slices.Clone(m.EnvVars), m.BearerEnv)
	values := slices.Concat(m.Args, slices.Collect(maps.Values(m.Env)), slices.Collect(maps.Values(m.Headers)))
	for _, match := range reference().FindAllStringSubmatch(strings.Join(values, " "), -1) {
		names = append(names, match[1])
	}
	return names
}

// allowCode allows a program in the home folder, and the package around it without its dot files, such as .git.
func (s *Session) allowCode(u User, name, file string) {
	file = path.Clean(file)
	info, err := os.Stat(file)
	if err != nil || !info.Mode().IsRegular() || !glob.Within(file, u.Home) || glob.Within(file, u.Workspace) {
		return
	}
	files := &s.addition.Files
	folder := packageOf(file, u)
	if folder == "" {
		files.Read = append(files.Read, glob.Escape(file))
		return
	}
	if secret := secretIn(folder); secret != "" {
		const warning = "the MCP server %s may not start, since its folder holds %s and so is not shown; " +
			"to show all of it, add --allow-read %s"
		s.Warnings = append(s.Warnings, fmt.Sprintf(warning, name, secret, text.Command([]string{folder})))
		return
	}
	var shown, hidden []string
	entries, _ := os.ReadDir(folder) // then the sandbox cannot either
	for _, entry := range entries {
		pattern := glob.Escape(path.Join(folder, entry.Name()))
		switch {
		case strings.HasPrefix(entry.Name(), ".") && !slices.Contains(libraries, entry.Name()):
			hidden = append(hidden, pattern)
		case entry.Type() != fs.ModeSymlink: // an allowance would follow it
			shown = append(shown, pattern)
		}
	}
	// A denial inside an allowed folder slows every read. But Python lists the folder of its script.
	if len(hidden) == 0 || path.Ext(file) == ".py" && path.Dir(file) == folder {
		files.Deny = append(files.Deny, hidden...)
		shown = []string{glob.Escape(folder)}
	}
	files.Read = append(files.Read, shown...)
}

// secretIn names a file in a package, and not in its libraries, that has the name of a credential.
func secretIn(folder string) (found string) {
	const anyDepth, patience = 64, time.Second
	if slices.Contains(libraries, path.Base(folder)) {
		return ""
	}
	complete := sensitive.Walk(folder, anyDepth, time.Now().Add(patience), func(name string, entry fs.DirEntry) bool {
		if sensitive.Named(entry) {
			found = cmp.Or(found, strings.TrimPrefix(name, folder+"/"))
		}
		return found == "" && entry.Name() != ".git" && !slices.Contains(libraries, entry.Name())
	})
	if found == "" && !complete {
		return "too many files to search"
	}
	return found
}

// packageOf returns the nearest folder with a manifest above a file, unless that holds more than a package.
func packageOf(file string, u User) string {
	for folder := path.Dir(file); folder != u.Home && !glob.Within(u.Workspace, folder); folder = path.Dir(folder) {
		// npm puts a package's libraries beside it.
		if path.Base(folder) == "node_modules" {
			return folder
		}
		isThere := func(manifest string) bool {
			_, err := os.Lstat(path.Join(folder, manifest))
			return err == nil
		}
		if slices.ContainsFunc(manifests, isThere) && !strings.Contains(folder, "/node_modules/") {
			return folder
		}
	}
	return ""
}
