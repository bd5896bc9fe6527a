package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/secret"
)

const format = 1

// newEncoder returns an encoder that spells texts as the log does. A search relies on that spelling.
func newEncoder(to *bytes.Buffer) *json.Encoder {
	out := json.NewEncoder(to)
	out.SetEscapeHTML(false)
	return out
}

// escaped returns a text as it stands in a line, without its quotes.
func escaped(s string) []byte {
	var quoted bytes.Buffer
	_ = newEncoder(&quoted).Encode(s) // every string can be encoded
	return quoted.Bytes()[1 : quoted.Len()-len("\"\n")]
}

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

// safeSources returns a copy with safe names. A user chooses how many there are, so it ends after about one text's size.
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

// digest is what the next record's prev holds: the SHA-256 of a line, without its newline.
func digest(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}
