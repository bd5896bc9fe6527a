package api

import "github.com/agentd/agentd/policy"

// Organisation is what the administrator adds to every policy, as the daemon has read it. Either may be missing.
type Organisation struct {
	Baseline *policy.Spec `json:"baseline,omitempty"`
	Defaults *policy.Spec `json:"defaults,omitempty"`
}

// Parse reads a policy with both.
func (o Organisation) Parse(spec policy.Spec) (*policy.Rules, error) {
	spec.Defaults = o.Defaults
	return policy.Parse(&spec, o.Baseline)
}

// Organisation returns the daemon's. One that is too old to tell has no defaults, and still applies its baseline.
func (c *Client) Organisation() (Organisation, error) {
	o, err := get[Organisation](c, "/organisation")
	if NotFound.Is(err) {
		return Organisation{}, nil
	}
	return o, err
}
