package state

import (
	"encoding/json"
	"fmt"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/engine"
)

// migrate completes a record of format 1 from the fields that only that format has.
func migrate(r *Record, text []byte) error {
	var old struct {
		Plan   struct{ LSM bool }
		Hidden bool
		Change struct {
			Hidden bool
			Origin string
		}
	}
	if err := json.Unmarshal(text, &old); err != nil {
		return err
	}
	r.Rules.Upgrade()
	r.Engine = engine.Landlock
	if old.Plan.LSM {
		r.Engine = engine.LSM
	}
	r.Plan.TrapFiles = !old.Plan.LSM
	r.Plan.Hidden = r.Plan.Hidden || old.Hidden || old.Change.Hidden
	if r.Change == nil || r.Change.Rules == nil {
		return nil
	}
	r.Change.Rules.Upgrade()
	if r.Change.Op == "" {
		r.Change.Op = audit.OpReload
		r.Change.Reason = fmt.Sprintf("User %d replaced the policy. It comes from %s.",
			r.Change.By.UID, old.Change.Origin)
	}
	return nil
}
