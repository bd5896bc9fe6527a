package broker

import (
	"bytes"
	"encoding/json"

	"github.com/agentd/agentd/policy"
)

// inForce is the rules of one moment. It is replaced whole, and only by an [Update].
type inForce struct {
	policy *policy.Policy
	// hidden says that Landlock lets something be read that the policy does not, so that no open may continue.
	hidden bool
}

// Update gives a running broker other rules, which its plan must be able to enforce.
type Update struct {
	Rules *policy.Rules
	// Hidden takes the place of the plan's.
	Hidden bool
}

// UnmarshalJSON refuses a field that this broker does not know: it may restrict something. The daemon sends none
// on purpose; see [policy.Terms].
func (u *Update) UnmarshalJSON(text []byte) error {
	type fields Update // without this method
	in := json.NewDecoder(bytes.NewReader(text))
	in.DisallowUnknownFields()
	return in.Decode((*fields)(u))
}

func (b *broker) update(u Update) error {
	p, err := policy.Compile(u.Rules)
	if err == nil {
		b.rules.Store(&inForce{p, u.Hidden})
	}
	return err
}
