package sandbox

import (
	"path"
	"slices"
	"time"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/policy"
)

// saveTime is how long a file stays refused once its secret has gone. An editor may empty a file, or move it away,
// before it writes the secret there again.
const saveTime = time.Second

// readsRealSettings is false under Landlock alone: reads are trapped wherever it allows a watched file.
func (s *Sandbox) readsRealSettings() bool {
	landlockAlone := s.engine.BrokerActs() && s.record.Plan.TrapReads == ""
	return len(s.record.Rules.Watched) > 0 && !landlockAlone
}

// followSecrets refuses each watched file of settings while it holds a secret. Its first round catches up with what
// was saved during the start, or while no daemon ran.
func (s *Sandbox) followSecrets() {
	job := s.secrets
	var held heldSecrets
	job.Again()
	job.Run(s.life.alive, func() bool {
		var found []policy.LateSecret
		err := job.Renew(func() error {
			return s.files.Await(func() { found = s.policy().FindSecrets(s.record.Site.Home, watchThrough(job)) })
		})
		secrets := held.update(found, time.Now())
		if len(secrets) > len(found) {
			time.AfterFunc(saveTime, job.Again)
		}
		if err == nil {
			err = s.life.do(func() error { return s.refuseSecrets(secrets) })
		}
		if err != nil {
			s.abort("it could not be kept from the secrets in its settings", err)
		}
		return err == nil
	})
}

// watchThrough returns a function that watches files for one round, and the folders above them, which can be replaced.
func watchThrough(job *follow.Job) func(paths ...string) error {
	watched := map[string]bool{"/": true, ".": true}
	return func(paths ...string) error {
		var folders []string
		for _, name := range paths {
			for folder := path.Dir(name); !watched[folder]; folder = path.Dir(folder) {
				watched[folder] = true
				folders = append(folders, folder)
			}
		}
		if err := job.WatchNames(follow.Entries, folders...); err != nil {
			return err
		}
		return job.WatchNames(follow.Entries|follow.Writes|follow.Saves|follow.Attributes, paths...)
	}
}

// refuseSecrets fails only if one of them is left readable.
func (s *Sandbox) refuseSecrets(secrets []policy.LateSecret) error {
	err := s.rules.RefuseSecrets(s.life.alive, secrets)
	isReadable := func(secret policy.LateSecret) bool { return s.policy().MayRead(secret.Path) }
	if err == nil || slices.ContainsFunc(secrets, isReadable) {
		return err
	}
	s.tellFault("The files of settings that are refused stay as they were: " + err.Error() + ".")
	return nil
}

// heldSecrets are those of the last round, and those that have gone within [saveTime].
type heldSecrets []heldSecret

type heldSecret struct {
	policy.LateSecret
	// gone is zero until a round has missed it.
	gone time.Time
}

// update returns the secrets that were found, and then those that are still held.
func (h *heldSecrets) update(found []policy.LateSecret, now time.Time) []policy.LateSecret {
	var next heldSecrets
	for _, secret := range found {
		if !secret.Unchecked { // as a harmless file is, half way through a save
			next = append(next, heldSecret{LateSecret: secret})
		}
	}
	all := slices.Clone(found)
	for _, old := range *h {
		if old.gone.IsZero() {
			old.gone = now
		}
		i := slices.IndexFunc(found, func(secret policy.LateSecret) bool { return secret.Path == old.Path })
		switch {
		case i >= 0 && found[i].Unchecked:
			next = append(next, heldSecret{LateSecret: old.LateSecret})
		case i < 0 && now.Sub(old.gone) < saveTime:
			next = append(next, old)
			all = append(all, old.LateSecret)
		}
	}
	*h = next
	return all
}
