package agent

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/agentd/agentd/internal/cli/userfile"
	"github.com/agentd/agentd/policy"
)

// Session is what one start of an agent needs.
type Session struct {
	// Args are the agent's whole command line.
	Args []string
	// Presets join its profile.
	Presets []string
	// Needs names, for each variable that the settings refer to, what does.
	Needs    map[string]string
	Warnings []string

	plan     plan
	addition addition
	// addresses are for the variables that only the addition names.
	addresses map[string][]string
}

// addition is the policy for what the user's settings name.
type addition struct {
	Version int `json:"version"`
	Files   struct {
		Read []string `json:"read"`
		Deny []string `json:"deny"`
	} `json:"files"`
	Network struct {
		Allow []string `json:"allow"`
	} `json:"network"`
	Credentials []credential `json:"credentials"`
}

type credential struct {
	Env      string `json:"env"`
	Host     string `json:"host"`
	HostEnv  string `json:"host_env"`
	Header   string `json:"header"`
	Optional bool   `json:"optional"`
}

// Prepare reads the user's own settings, and never the workspace's. A file that cannot be read is left to the agent to
// complain of.
func (a Agent) Prepare(u User, args []string) *Session {
	s := &Session{Args: slices.Concat([]string{a.Name}, args), Needs: map[string]string{}}
	s.plan.Agent, s.addition.Version = a.Name, 1
	a.prepare(s, u)
	return s
}

// AddTo has a policy allow what the session needs.
func (s *Session) AddTo(spec *policy.Spec) {
	spec.Profiles = slices.Concat([]string{s.plan.Agent}, s.Presets, spec.Profiles)
	spec.Addresses = s.addresses
	if a := s.addition; len(a.Files.Read)+len(a.Network.Allow)+len(a.Credentials) > 0 {
		text, _ := json.Marshal(a) // it has only text
		spec.Add(s.plan.Agent+"-settings", string(text))
	}
}

// prepend puts flags before the user's own, which so have the last word.
func (s *Session) prepend(flags ...string) { s.Args = slices.Insert(s.Args, 1, flags...) }

// carry has a file of the user's reach the sandbox at a path, and returns what it holds.
func (s *Session) carry(from, to string) tree {
	t, err := readTree(from)
	if err != nil {
		s.Warnings = append(s.Warnings, err.Error())
		return tree{}
	}
	s.plan.Files = append(s.plan.Files, carried{From: from, Path: to, Outside: t})
	return t
}

func readTree(name string) (tree, error) {
	text, err := userfile.Read(name)
	if err != nil {
		return nil, err
	}
	t, err := formatOf(name).decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", name, err)
	}
	return t, nil
}
