package store

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/audit"
)

const format = 1

// encoder writes the same bytes as encoding/json, several times as fast. A test holds it to that.
type encoder struct {
	second int64
	clock  []byte // that second, formatted
	origin repeated[origin]
	cause  repeated[cause]
}

// part is a run of a record's fields that most records share with the one before.
type part interface {
	comparable
	append(b []byte) []byte
}

// repeated keeps the text of the last part.
type repeated[P part] struct {
	last P
	text []byte
}

func (r *repeated[P]) append(b []byte, p P) []byte {
	if p != r.last || len(r.text) == 0 {
		r.last, r.text = p, p.append(r.text[:0])
	}
	return append(b, r.text...)
}

type origin struct {
	Host    string
	Sandbox audit.Sandbox
}

func (e origin) append(b []byte) []byte {
	b = appendText(b, `Z","host":`, e.Host)
	if e.Sandbox != (audit.Sandbox{}) {
		b = appendText(b, `,"sandbox":{"id":`, e.Sandbox.ID)
		b = appendOptional(b, `,"name":`, e.Sandbox.Name)
		b = append(appendNumber(b, `,"uid":`, uint64(e.Sandbox.UID)), '}')
	}
	return b
}

type cause struct {
	Rule, Reason, Layer string
	Quiet               bool
	Process             audit.Actor
}

func (e cause) append(b []byte) []byte {
	b = appendOptional(b, `,"rule":`, e.Rule)
	b = appendOptional(b, `,"reason":`, e.Reason)
	if e.Quiet {
		b = append(b, `,"quiet":true`...)
	}
	b = appendOptional(b, `,"layer":`, e.Layer)
	if p := &e.Process; *p != (audit.Actor{}) {
		b = strconv.AppendInt(append(b, `,"process":{"pid":`...), int64(p.PID), 10)
		b = strconv.AppendInt(append(b, `,"ppid":`...), int64(p.PPID), 10)
		b = appendNumber(b, `,"uid":`, uint64(p.UID))
		b = append(appendText(b, `,"exe":`, p.Exe), '}')
	}
	return b
}

// append adds a record without its newline.
func (c *encoder) append(b []byte, e *audit.Event, prev []byte) []byte {
	b = appendNumber(b, `{"v":`, uint64(e.V))
	b = appendNumber(b, `,"seq":`, e.Seq)
	b = c.appendTime(append(b, `,"time":"`...), e.Time)
	b = c.origin.append(b, origin{e.Host, e.Sandbox})
	b = appendText(b, `,"kind":`, string(e.Kind))
	b = appendText(b, `,"op":`, e.Op)
	b = appendText(b, `,"verdict":`, string(e.Verdict))
	b = appendText(b, `,"target":`, e.Target)
	b = appendOptional(b, `,"detail":`, e.Detail)
	b = c.cause.append(b, cause{e.Rule, e.Reason, e.Layer, e.Quiet, e.Process})
	b = appendNumber(b, `,"count":`, e.Count)
	if e.Tier != lasting {
		b = appendNumber(b, `,"tier":`, uint64(e.Tier))
	}
	b = appendOptional(b, `,"prev1":`, e.Prev1)
	b = appendOptional(b, `,"prev0":`, e.Prev0)
	b = append(b, `,"prev":"`...)
	return append(append(b, prev...), `"}`...)
}

// appendTime gives UTC to the microsecond, without the zone.
func (c *encoder) appendTime(b []byte, t time.Time) []byte {
	if t.Unix() != c.second || c.clock == nil {
		c.second, c.clock = t.Unix(), t.UTC().AppendFormat(c.clock[:0], "2006-01-02T15:04:05")
	}
	b = append(b, c.clock...)
	if micros := t.Nanosecond() / 1000; micros != 0 {
		point := len(b)
		b = strconv.AppendInt(b, int64(1e6+micros), 10)
		for b[point] = '.'; b[len(b)-1] == '0'; {
			b = b[:len(b)-1]
		}
	}
	return b
}

func appendNumber(b []byte, key string, n uint64) []byte {
	return strconv.AppendUint(append(b, key...), n, 10)
}

func appendOptional(b []byte, key, s string) []byte {
	if s == "" {
		return b
	}
	return appendText(b, key, s)
}

func appendText(b []byte, key, s string) []byte {
	return append(appendEscaped(append(append(b, key...), '"'), s), '"')
}

func appendEscaped(b []byte, s string) []byte {
	const digits = "0123456789abcdef"
	start := 0
	for i := 0; i < len(s); {
		if c := s[i]; c-' ' < utf8.RuneSelf-' ' && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if r < utf8.RuneSelf || r == '\u2028' || r == '\u2029' || size == 1 {
			b, start = append(b, s[start:i]...), i+size
			if short := strings.IndexByte("\"\\\b\f\n\r\t", s[i]); short >= 0 {
				b = append(b, '\\', `"\bfnrt`[short])
			} else {
				b = append(b, '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15])
			}
		}
		i += size
	}
	return append(b, s[start:]...)
}

// digest is what the next record's prev holds: the SHA-256 of a line, without its newline.
func digest(line []byte) string { return string(appendDigest(nil, line)) }

func appendDigest(b, line []byte) []byte {
	sum := sha256.Sum256(line)
	return hex.AppendEncode(b, sum[:])
}
