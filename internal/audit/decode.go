package audit

import (
	"encoding/json"
	"math"
	"strings"
	"unicode/utf8"
)

// Decode reads an event from the start of some JSON, and returns what follows. It is several times
// as fast as encoding/json, but knows only what that writes: our fields, in order, without spaces.
// For anything else it returns false. The event shares no memory with text.
func Decode(text string, e *Event) (rest string, ok bool) {
	d := decoder{rest: text, ok: true}
	e.V, e.Seq = int(d.number(`{"v":`)), d.number(`,"seq":`)
	if e.Time.UnmarshalText([]byte(d.text(`,"time":`))) != nil {
		return text, false
	}
	e.Host, e.Facts = d.text(`,"host":`), Facts{}
	if d.skip(`,"sandbox":`) {
		e.Sandbox = Sandbox{d.text(`{"id":`), d.optional(`,"name":`), d.uid()}
		d.need("}")
	}
	e.Kind, e.Op, e.Verdict = Kind(d.text(`,"kind":`)), d.text(`,"op":`), Verdict(d.text(`,"verdict":`))
	e.Target, e.Detail = d.text(`,"target":`), d.optional(`,"detail":`)
	e.Rule, e.Reason = d.optional(`,"rule":`), d.optional(`,"reason":`)
	e.Quiet, e.Layer = d.skip(`,"quiet":true`), d.optional(`,"layer":`)
	if d.skip(`,"process":`) {
		e.Process = Actor{int(d.number(`{"pid":`)), int(d.number(`,"ppid":`)), d.uid(), d.text(`,"exe":`)}
		d.need("}")
	}
	e.Count, e.Tier = d.number(`,"count":`), 0
	if d.skip(`,"tier":`) {
		e.Tier = Tier(d.number(""))
	}
	e.Prev1, e.Prev0, e.Prev = d.optional(`,"prev1":`), d.optional(`,"prev0":`), d.text(`,"prev":`)
	d.need("}")
	return d.rest, d.ok
}

// unmarshal decodes a line of the log.
// Unmarshal reads a line.
func Unmarshal(line []byte) (*Event, error) {
	e := new(Event)
	if rest, ok := Decode(string(line), e); ok && rest == "" {
		return e, nil
	}
	*e = Event{}
	return e, json.Unmarshal(line, e)
}

type decoder struct {
	rest string
	ok   bool
}

func (d *decoder) skip(prefix string) (found bool) {
	d.rest, found = strings.CutPrefix(d.rest, prefix)
	return found
}

func (d *decoder) need(prefix string) { d.ok = d.skip(prefix) && d.ok }

func (d *decoder) number(key string) (n uint64) {
	const maxDigits = 18 // which cannot overflow
	d.need(key)
	i := 0
	for ; i < len(d.rest) && d.rest[i]-'0' <= 9; i++ {
		n = n*10 + uint64(d.rest[i]-'0')
	}
	d.ok = d.ok && i > 0 && i <= maxDigits && (i == 1 || d.rest[0] != '0')
	d.rest = d.rest[i:]
	return n
}

func (d *decoder) uid() uint32 {
	n := d.number(`,"uid":`)
	d.ok = d.ok && n <= math.MaxUint32
	return uint32(n)
}

func (d *decoder) optional(key string) string {
	if !strings.HasPrefix(d.rest, key) {
		return ""
	}
	return d.text(key)
}

func (d *decoder) text(key string) string {
	if d.need(key); !strings.HasPrefix(d.rest, `"`) {
		d.ok = false
		return ""
	}
	plain := true
	for i, s := 1, d.rest; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"' && plain:
			d.rest = s[i+1:]
			return strings.Clone(s[1:i])
		case c == '"':
			var text string
			d.rest, d.ok = s[i+1:], json.Unmarshal([]byte(s[:i+1]), &text) == nil && d.ok
			return text
		case c == '\\':
			plain = false
			i++
		case c < ' ' || c >= utf8.RuneSelf:
			plain = false
		}
	}
	d.ok = false
	return ""
}
