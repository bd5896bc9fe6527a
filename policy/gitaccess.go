package policy

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/internal/match/glob"
)

// GitUse is an entry of git.allow: something that is done outside, with the user's own keys and credentials.
type GitUse string

// The uses.
const (
	GitFetch GitUse = "fetch"
	GitPush  GitUse = "push"
	GitSign  GitUse = "sign"
)

// GitUses lists them.
var GitUses = []string{string(GitFetch), string(GitPush), string(GitSign)}

func checkGitUse(s string) error {
	if !slices.Contains(GitUses, s) {
		return fmt.Errorf("unknown use %q of git; %s", s, suggest(s, GitUses))
	}
	return nil
}

// GitAccess is what git.allow applies to, as it was at the start.
type GitAccess struct {
	// Dir is the git folder that the worktrees of the workspace's repository share, or empty if there is none.
	Dir     string      `json:"dir,omitempty"`
	Remotes []GitRemote `json:"remotes,omitempty"`
	// Identity has the names and addresses in the settings. They choose GPG's key, and a sandbox may set others.
	Identity []string `json:"identity,omitempty"`
}

// GitRemote has its addresses as the settings spell them, less any login.
type GitRemote struct {
	Name  string   `json:"name"`
	Fetch []string `json:"fetch"`
	Push  []string `json:"push,omitempty"`
}

// gitVariables tell git, ssh and GPG where the user's agents, settings and proxies are.
var gitVariables = strings.Fields(`SSH_AUTH_SOCK SSH_ASKPASS SSH_ASKPASS_REQUIRE GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS
	VSCODE_GIT_ASKPASS_MAIN VSCODE_GIT_ASKPASS_NODE VSCODE_GIT_IPC_HANDLE GIT_CONFIG_GLOBAL GIT_SSL_CAINFO
	GH_CONFIG_DIR GNUPGHOME SSL_CERT_FILE SSL_CERT_DIR XDG_CONFIG_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR DISPLAY
	WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS http_proxy https_proxy HTTPS_PROXY no_proxy NO_PROXY`)

var noGitUse = implicit(GitAllow, "The policy does not let git use the user's keys and credentials for this.")

// UsesGit reports whether git.allow has an entry.
func (r *Rules) UsesGit() bool { return r.has(GitAllow) }

// Git judges a use. Since that happens outside, --audit-only waives nothing.
func (p *Policy) Git(use GitUse) Decision {
	for i, rule := range p.List {
		if rule.Kind == GitAllow && rule.Pattern == string(use) {
			return Decision{Allowed: true, Rule: &p.List[i]}
		}
	}
	return Decision{Rule: noGitUse}
}

// bindGit notes the remotes.
func (b *binder) bindGit(bound *Rules) (warnings []*Error) {
	if !b.rules.UsesGit() || b.inForce != nil {
		return nil
	}
	git := b.gitPlaces()
	bound.GitAccess = GitAccess{Dir: git.common, Remotes: git.remotes()}
	for _, tree := range git.trees {
		bound.GitAccess.Identity = append(bound.GitAccess.Identity, tree.identity...)
	}
	for _, rule := range b.rules.List {
		if rule.Kind == GitAllow && rule.Pattern != string(GitSign) && len(bound.GitAccess.Remotes) == 0 {
			return []*Error{b.rules.errorAt(rule, "%s has no effect, since the workspace is in no repository with a "+
				"remote on another host; add the remote before the start", rule.Name)}
		}
	}
	return nil
}

// remotes leaves out the folders, which need no key.
func (g *gitPlaces) remotes() (remotes []GitRemote) {
	isOwn := func(tree workTree) bool { return tree.gitDir != "" && glob.Resolve(tree.gitDir) == g.common }
	i := slices.IndexFunc(g.trees, isOwn)
	if i < 0 {
		return nil
	}
	byName := g.trees[i].remotes
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		r := byName[name]
		if len(r.Fetch) > 0 && !slices.ContainsFunc(r.Fetch, needsNoLogin) {
			remotes = append(remotes, r)
		}
	}
	return remotes
}

func needsNoLogin(address string) bool {
	a, err := remote.Parse(address)
	return err == nil && (a.Scheme == remote.Local || a.Scheme == remote.Git)
}

// FixedNetwork returns the rules that hold for a connection which is made outside for the sandbox.
func (r *Rules) FixedNetwork() *Rules {
	return r.filter(func(rule Rule) bool { return r.fixed(rule) && rule.Kind.section() == networkSection }).entries()
}

// Allowing compiles such rules with one host and port allowed.
func (r *Rules) Allowing(address string) (*Policy, error) {
	return Compile(r.with(&Rules{
		Sources: []Source{{Name: flagsSource}},
		List:    []Rule{{Kind: NetworkAllow, Pattern: address, Name: string(GitAllow)}},
	}))
}

// Changes reports whether the sandbox could change the host's file at a path, or a link on the way to it. Call it with
// the user's rights, outside the view.
func (p *Policy) Changes(name string) bool {
	return slices.ContainsFunc(glob.Links{}.Follow(glob.Escape(name)), func(step glob.Step) bool {
		file, _ := glob.Literal(step.Pattern)
		changes := func(name string) bool { return name != "" && !p.Covered(name) && p.File(Write, name).Allowed }
		return !isDeviceName(file) && (changes(step.Link) || changes(file))
	})
}

// GitEnviron returns the variables for what git does outside. It leaves out those that name something which the
// sandbox could change. Call it as you would [Policy.Changes].
func (p *Policy) GitEnviron(site Site) map[string]string {
	steerable := func(word string) bool { return path.IsAbs(word) && p.Changes(word) }
	values := map[string]string{"HOME": site.Home}
	for _, name := range gitVariables {
		if value := site.Env[name]; value != "" && !slices.ContainsFunc(strings.Fields(value), steerable) {
			values[name] = value
		}
	}
	folders := slices.DeleteFunc(strings.Split(site.Env["PATH"], ":"), func(folder string) bool {
		return !path.IsAbs(folder) || p.Changes(folder)
	})
	values["PATH"] = strings.Join(append(folders, ToolPath), ":")
	return values
}
