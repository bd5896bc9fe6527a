package notify

import (
	"path"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
)

// The keys of a notification's buttons.
const (
	allow       = "allow"
	allowAlways = "allow-always"
	deny        = "deny"
)

var labels = map[string]string{allow: "Allow", allowAlways: "Always allow here", deny: "Deny"}

const (
	// maxOffered is as much as desktops show without cutting it short. What is longer must be read elsewhere.
	maxOffered   = 120
	maxShownText = 400
)

// notice is a notification. Its summary holds nothing from the sandbox, and its body is one line of plain text.
type notice struct {
	// request is empty for one that only tells something.
	request       string
	summary, body string
	actions       []string
}

func (w *Watcher) noticeOf(r api.Request) notice {
	wish := text.Line(r.Covers())
	program := "A sandbox"
	if len(w.Sandbox.Command) > 0 {
		program = path.Base(w.Sandbox.Command[0])
	}
	n := notice{request: r.ID}
	n.summary = text.Line(program + " in " + path.Base(w.Sandbox.Workspace) + " needs approval")
	n.body = "It asks to " + text.Clip(wish, maxShownText) + ". "
	switch {
	case r.NeedsRoot:
		n.body += "An administrator can run: sudo agentctl approve " + r.ID
	case len(wish) > maxOffered:
		n.body += "Read all of it with: agentctl pending"
		n.actions = []string{deny}
	case w.Save(r) == nil:
		n.body += "In a terminal: agentctl approve " + r.ID
		n.actions = []string{allow, deny}
	default:
		n.body += "In a terminal: agentctl approve " + r.ID
		n.actions = []string{allow, allowAlways, deny}
	}
	return n
}

func failureNotice(err error) notice {
	return notice{summary: "agentd could not do that", body: text.Line(text.Clip(err.Error(), maxShownText))}
}
