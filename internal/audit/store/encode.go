package store

import (
	"bytes"
	"strconv"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// encoder writes the same bytes as [audit.NewEncoder], which alone is too slow for 100,000 events a second. In a
// flood, a record differs from the one before only in its seq, time, target and prev, so the rest is encoded once.
type encoder struct {
	shared shared
	// These are the text from the time to the target, and from there to prev. They are nil if nothing is shared.
	middle, tail []byte
}

// shared is what must be the same for a record to use the text of the one before.
type shared struct {
	audit.Facts
	host, prev1, prev0 string
	count              uint64
	tier               audit.Tier
}

// encode appends a record, with its newline.
func (c *encoder) encode(to *bytes.Buffer, e *audit.Event) error {
	same := shared{e.Facts, e.Host, e.Prev1, e.Prev0, e.Count, e.Tier}
	same.Target = ""
	if e.Sources != nil || e.Settles != nil || same != c.shared {
		c.shared, c.middle = same, nil
		return audit.NewEncoder(to).Encode(e)
	}
	if c.middle == nil {
		blank := *e
		blank.Target, blank.Prev = "", ""
		var text bytes.Buffer
		if err := audit.NewEncoder(&text).Encode(&blank); err != nil {
			return err
		}
		line := text.Bytes()
		_, facts := splitOwner(line)
		target := len(line) - len(facts) + bytes.Index(facts, []byte(`,"target":"`)) + len(`,"target":"`)
		c.middle = line[bytes.Index(line, []byte(`","host":`)):target]
		c.tail = bytes.TrimSuffix(line[target:], []byte("\"}\n"))
	}
	b := strconv.AppendInt(append(to.AvailableBuffer(), `{"v":`...), int64(e.V), 10)
	b = strconv.AppendUint(append(b, `,"seq":`...), e.Seq, 10)
	b = e.Time.AppendFormat(append(b, `,"time":"`...), time.RFC3339Nano)
	b = appendEscaped(append(b, c.middle...), e.Target)
	b = appendEscaped(append(b, c.tail...), e.Prev)
	_, err := to.Write(append(b, "\"}\n"...))
	return err
}

// appendEscaped appends a text as it stands in a line, without its quotes.
func appendEscaped(b []byte, s string) []byte {
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			var quoted bytes.Buffer
			_ = audit.NewEncoder(&quoted).Encode(s) // every string can be encoded
			return append(b, quoted.Bytes()[1:quoted.Len()-len("\"\n")]...)
		}
	}
	return append(b, s...)
}
