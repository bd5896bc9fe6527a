package sandbox

import (
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/policy"
)

// Organisation is a baseline and defaults under which a sandbox can start.
type Organisation struct {
	api.Organisation
	// Digest is that of a sandbox which asks for nothing else, and BaselineDigest is empty without a baseline.
	Digest, BaselineDigest string

	baseline *policy.Baseline
}

// NewOrganisation reads the two files, of which either may be "", and tries them out together.
func NewOrganisation(baseline, defaults string) (o Organisation, err error) {
	if baseline != "" {
		if o.Baseline, err = policy.ReadBaseline(baseline); err != nil {
			return o, err
		}
	}
	if defaults != "" {
		if o.Defaults, err = policy.ReadDefaults(defaults); err != nil {
			return o, err
		}
	}
	if o.baseline, err = policy.ParseBaseline(o.Baseline); err != nil {
		return o, err
	}
	rules, err := o.Parse(policy.Spec{})
	if err != nil {
		return o, err
	}
	o.Digest, o.BaselineDigest = rules.Digests().Sum(rules.Baseline), rules.Baseline
	if baseline == "" && defaults == "" {
		return o, nil
	}
	tried := make(chan error, 1)
	go func() { tried <- tryOut(rules) }()
	select {
	case err = <-tried:
	case <-time.After(patience): // a mount that does not answer is no mistake of theirs, and each start reports it
	}
	return o, err
}

// tryOut takes rules as far as a start does, for a user who has no files.
func tryOut(rules *policy.Rules) error {
	const home = "/nonexistent"
	rules.Tools, rules.Credentials = nil, nil // these may need a user's own files
	bound, _, err := rules.Bind(policy.Site{
		Workspace: home + "/workspace", Home: home, AccountHome: home, Private: home + "/private", UID: 65534,
	})
	if err != nil {
		return err
	}
	p, err := policy.Compile(bound)
	if err != nil {
		return err
	}
	if d := p.Syscall("execve"); !d.Allowed {
		return &policy.Error{
			File: p.Sources[d.Rule.Source].Name, Line: d.Rule.Line,
			Message: "no program can start without execve; remove it from syscalls.deny",
		}
	}
	return checkStartable(p)
}

// Organisation returns the one in force.
func (m *Manager) Organisation() Organisation { return m.settings.Load().Organisation }
