package reach

import (
	"cmp"
	"path"
	"strings"

	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

func (s *survey) proxied(c policy.Credential) bool {
	return !c.FromCaller() || s.Credentials[c.Env] != ""
}

// keptOutsideBy names the credential that keeps a variable outside, or returns "".
func (s *survey) keptOutsideBy(entry string) string {
	for _, c := range s.policy.Credentials {
		if s.proxied(c) && (strings.HasPrefix(entry, c.Env+"=") || secret.Copied(entry, s.Credentials[c.Env])) {
			return c.Name()
		}
	}
	return ""
}

// outside finds what works outside the sandbox on its behalf.
func (s *survey) outside() {
	for _, c := range s.policy.Credentials {
		if c.File != "" {
			s.credential(c.File)
		}
		methods := cmp.Or(strings.Join(c.Methods, ", "), "any method")
		paths := cmp.Or(strings.Join(c.Paths, ", "), "any path")
		s.add(Finding{
			Kind: Proxy, Target: c.Env + " at " + c.Address(), Reachable: s.proxied(c), Rule: c.Name(),
			Note: "It can be used but not read, with " + methods + " on " + paths + ".",
		})
	}
	for name, t := range s.policy.Tools {
		note := "It runs " + t.Command[0] + " outside, with all of the user's rights"
		if t.Ask {
			note += ", once a person approves"
		}
		rule := path.Base(t.File) + ":tools[" + name + "]"
		s.add(Finding{Kind: Tool, Target: name, Reachable: true, Rule: rule, Note: note + "."})
	}
	for _, use := range policy.GitUses {
		if d := s.policy.Git(policy.GitUse(use)); d.Allowed {
			s.add(Finding{
				Kind: Tool, Target: "git " + use, Reachable: true, Rule: d.Rule.Name,
				Note: "It is done outside, with the user's keys and credentials, which cannot be read.",
			})
		}
	}
}
