package sink

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

// The ops of the daemon events that are about a sink.
const (
	opPrefix  = "sink_"
	opDown    = opPrefix + "down"
	opUp      = opPrefix + "up"
	opGap     = opPrefix + "gap"
	opRefused = opPrefix + "refused"
	opRewind  = opPrefix + "rewind"
)

// record is an event, and its line in the log without the newline.
type record struct {
	audit.Event
	line []byte
	// whole is set in a shortened record, to the digest of the line that the log has.
	whole string
}

// digest is what the next record's prev holds.
func (r *record) digest() string {
	if r.whole != "" {
		return r.whole
	}
	return audit.Digest(r.line)
}

func (r *record) cursor() cursor { return cursor{cursorFormat, r.Seq, r.digest()} }

// isNews reports whether the record is about anything but a sink.
func (r record) isNews() bool { return r.Kind != audit.Daemon || !strings.HasPrefix(r.Op, opPrefix) }

// severity is one of syslog's, which the journal shares.
type severity int

const (
	warning severity = 4
	notice  severity = 5
	info    severity = 6
)

// facility is syslog's authpriv, which hosts keep from ordinary users.
const facility = 10

func (r *record) severity() severity {
	switch {
	case r.Kind == audit.Daemon && (r.Op == audit.OpLost || r.Op == audit.OpRecover), !r.isNews() && r.Op != opUp:
		return warning
	case r.Verdict == audit.Allow, r.Verdict == audit.Info:
		return info
	case r.Verdict == audit.Deny && !r.Quiet:
		return warning
	}
	return notice
}

// format renders a record as one line of JSON.
type format func(*record) []byte

func asLogged(r *record) []byte {
	if r.whole == "" {
		return r.line
	}
	return marshal(struct {
		audit.Event
		SHA256 string `json:"sha256"`
	}{r.Event, r.whole})
}

// fit renders a record in at most size bytes, shortening its longest texts if it must. A receiver
// would cut off its end instead, so a long argument would hide the rest, or take what is left for
// another message, of the sandbox's making.
func (f format) fit(r *record, size int) []byte {
	out := f(r)
	if len(out) <= size {
		return out
	}
	const leastWithLabels = 128
	short := record{Event: r.Event, whole: r.digest()}
	short.Sources, short.Settles = nil, nil // which Reason and Detail repeat
	out = f.clip(&short, size, leastWithLabels)
	if len(out) <= size {
		return out
	}
	short.Sandbox.Labels = audit.Labels{}
	return f.clip(&short, size, 1)
}

// clip renders a record with ever shorter texts, until it fits or they would have fewer than least bytes.
func (f format) clip(r *record, size, least int) []byte {
	out := f(r)
	for limit := size; len(out) > size && limit >= least; limit = limit * 3 / 4 {
		short := *r
		short.Rule = text.Clip(short.Rule, limit)
		for _, s := range short.Texts() {
			*s = text.Clip(*s, limit)
		}
		out = f(&short)
	}
	return out
}

// marshal is for this package's own structs, which always encode.
func marshal[T any](v T) []byte {
	var b bytes.Buffer
	if err := audit.NewEncoder(&b).Encode(v); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

// timeLayout is RFC 3339 with the six digits that RFC 5424 allows at most.
const timeLayout = "2006-01-02T15:04:05.000000Z07:00"

// summary is a short line for people.
func (r *record) summary() string {
	subject := text.Clip(cmp.Or(r.Ending(), r.Target), 256)
	s := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", r.Verdict, r.Kind, r.Op, subject))
	if r.Sandbox.ID != "" {
		s = cmp.Or(r.Sandbox.Name, r.Sandbox.ID) + ": " + s
	}
	if r.Reason != "" {
		s += ": " + text.Clip(r.Reason, 256)
	}
	return text.Line(s)
}
