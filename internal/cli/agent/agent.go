// Package agent knows Claude Code, Codex and Gemini CLI: where each keeps its settings, how it calls hooks, and what it
// must be told to work in a sandbox.
//
// [Agent.Prepare] reads the user's settings outside. agentctl then runs itself inside as the sandbox's first command,
// where [Main] carries them into the workspace's layer and becomes the agent. So nothing outside ever writes to, or
// reads from, what a sandbox can have changed.
package agent

import (
	"slices"

	"github.com/agentd/agentd/policy"
)

// Agent is one of them. Its name is also that of its program and of its profile.
type Agent struct {
	Name, Title string
	// Events are those after a tool's call, and Failure that of them which only a failed call raises, if any.
	Events  []string
	Failure string
	// HookFile is where hooks are registered, unless a variable has moved it.
	HookFile string

	// prepare fills in what is particular to the agent.
	prepare func(*Session, User)
	// endpoint returns the URL that the settings put in the place of one of the profile's variables, or "".
	endpoint func(u User, variable string) string
}

// All lists them.
var All = []Agent{claude, codex, gemini}

// Names returns theirs.
func Names() (names []string) {
	for _, a := range All {
		names = append(names, a.Name)
	}
	return names
}

// Named returns the one with a name.
func Named(name string) (Agent, bool) {
	if i := slices.IndexFunc(All, func(a Agent) bool { return a.Name == name }); i >= 0 {
		return All[i], true
	}
	return Agent{}, false
}

// User is whose settings are read. Call the functions that take one with that user's rights.
type User struct {
	// Site has the home folder, the resolved workspace, and the variables that move things.
	policy.Site
	Getenv func(string) string
}

// Endpoint returns the URL that an agent's settings give for its model, where its profile names this variable.
func Endpoint(u User, variable string) string {
	for _, a := range All {
		if url := a.endpoint(u, variable); url != "" {
			return url
		}
	}
	return ""
}
