package livepolicy

import (
	"context"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/policy"
)

// RefuseSecrets has the sandbox refused these files of settings, and no longer those of an earlier call.
func (l *Policy) RefuseSecrets(ctx context.Context, secrets []policy.LateSecret) error {
	rules, news := l.Record.Rules.Refusing(secrets)
	if len(news) == 0 {
		return nil
	}
	p, err := policy.Compile(rules)
	if err != nil {
		return err
	}
	next := state.Change{Rules: rules, Digests: l.Record.Digests, Op: audit.OpLeftover, Reason: strings.Join(news, " ")}
	_, err = l.change(ctx, next, p)
	return err
}
