package livepolicy

import (
	"context"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// RefuseSecrets has the sandbox refused these files of settings, and no longer those of an earlier call.
func (l *Policy) RefuseSecrets(ctx context.Context, secrets []policy.LateSecret) error {
	rules := l.Record.Rules.Refusing(secrets)
	if rules == nil {
		return nil
	}
	p, err := policy.Compile(rules)
	if err != nil {
		return err
	}
	var sentences []string
	for _, secret := range secrets {
		sentences = append(sentences, text.Line(secret.Name)+" is not readable, so "+secret.Why+".")
	}
	if len(secrets) == 0 {
		sentences = []string{"The settings hold no secret any more, and are readable again."}
	}
	next := state.Change{
		Rules: rules, Digests: l.Record.Digests, Op: audit.OpLeftover, Reason: strings.Join(sentences, " "),
	}
	_, err = l.change(ctx, next, p)
	return err
}
