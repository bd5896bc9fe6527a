package sandbox

import (
	"fmt"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/policy"
)

// followSecrets refuses each of these files of settings while it holds a secret. Its first round catches up with what
// was saved during the start, or while no daemon ran.
func (s *Sandbox) followSecrets(watched []policy.Setting) {
	job := s.m.views.Follower.NewJob()
	job.Again()
	job.Run(s.life.alive, func() bool {
		var secrets []policy.LateSecret
		err := job.Renew(func() error {
			return s.files.Await(func() { secrets = findSecrets(job, watched) })
		})
		if err != nil {
			s.abort("its settings could not be checked for secrets", err)
			return false
		}
		return s.life.do(func() error { return s.refuseSecrets(secrets) }) == nil
	})
}

// findSecrets counts a file that cannot be watched as one that has a secret.
func findSecrets(job *follow.Job, watched []policy.Setting) (secrets []policy.LateSecret) {
	for _, setting := range watched {
		if err := job.WatchNames(follow.Entries|follow.Saves|follow.Attributes, setting.Paths...); err != nil {
			secrets = append(secrets, setting.Unjudged(err))
		} else if secret, found := setting.FindSecret(); found {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// refuseSecrets pauses a sandbox from which a file cannot be taken back, and so leaves the choice to a person.
func (s *Sandbox) refuseSecrets(secrets []policy.LateSecret) error {
	refusal := s.rules.RefuseSecrets(s.life.alive, secrets)
	if refusal == nil || len(secrets) == 0 || s.life.alive.Err() != nil {
		return nil
	}
	if err := s.freeze(true); err != nil {
		s.abort("a secret in its settings could not be kept from it", err)
		return err
	}
	reason := fmt.Sprintf("The sandbox was paused because it could read a secret that was saved in %s. "+
		"Move that out and run agentctl resume %s, or end the sandbox.", policy.NamesOf(secrets), s.record.ID)
	s.events.Add(events.Lifecycle(audit.OpPause, "", reason))
	return nil
}
