package cli

import (
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/service"
	"github.com/agentd/agentd/policy"
)

// speakForUnit relays a command's output and notifications, if agentctl runs in a systemd unit. It must come before
// the launcher is started, and end be called after the command.
func (r *runner) speakForUnit(user api.User) (end func(), _ error) {
	journal, err := service.RelayJournal()
	if err != nil {
		return nil, err
	}
	notifier, err := service.RelayNotifications(int(user.UID), say)
	end = func() {
		if notifier != nil {
			notifier.Close()
		}
		if journal != nil {
			_ = journal.End() // there is nowhere left to say so
		}
	}
	if err != nil {
		end()
		return nil, err
	}
	if notifier != nil {
		r.input.AllowSocket = append(r.input.AllowSocket, policy.NotifyEntry)
	}
	return end, nil
}
