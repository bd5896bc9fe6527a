package store

import (
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/secret"
)

// sanitizer makes events fit to be stored. It remembers the last of each text, since most repeat the event before.
type sanitizer [6]struct{ raw, safe string }

func (s *sanitizer) sanitize(e *audit.Event) {
	e.Time = e.Time.UTC().Truncate(time.Microsecond)
	for i, text := range e.Texts() {
		last := &s[i]
		if *text != last.raw {
			last.raw, last.safe = *text, safeText(*text)
		}
		*text = last.safe
	}
	e.Sources = safeSources(e.Sources)
}

// safeText masks before it clips, since half a secret would not be recognised.
func safeText(s string) string { return audit.CleanText(secret.Mask(s)) }

// safeSources returns a copy with safe names. A user chooses how many there are, so the copy ends
// after about one text's size.
func safeSources(sources []audit.Source) (safe []audit.Source) {
	size := 0
	for _, source := range sources {
		if size > audit.MaxText {
			break
		}
		source.Name = safeText(source.Name)
		size += len(source.Name) + len(source.Role)
		safe = append(safe, source)
	}
	return safe
}
