package policy

import (
	"path"
	"strings"
)

// The socket through which agentctl relays a service's notifications is allowed as a flag would allow it.
const (
	// NotifyEntry is that flag's value.
	NotifyEntry = "$NOTIFY_SOCKET"
	// NotifyFolderPrefix starts the name of the socket's folder, whose rest differs at each start.
	NotifyFolderPrefix = "agentd-notify-"
)

// relaysNotifications reports whether a rule is for that socket, or for its variable. The user did not choose
// those, so digests leave them out and a reload keeps them.
func (r *Rules) relaysNotifications(rule Rule) bool {
	if rule.Entry != NotifyEntry || r.Sources[rule.Source].Name != flagsSource {
		return false
	}
	folder := path.Base(path.Dir(rule.Pattern))
	return rule.Kind == EnvKeep || strings.HasPrefix(folder, NotifyFolderPrefix)
}
