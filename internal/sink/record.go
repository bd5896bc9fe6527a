package sink

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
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
}

// digest is what the next record's prev holds.
func (r *record) digest() string {
	sum := sha256.Sum256(r.line)
	return hex.EncodeToString(sum[:])
}

func (r *record) cursor() cursor { return cursor{Seq: r.Seq, Digest: r.digest()} }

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
	case r.Kind == audit.Daemon && (r.Op == "lost" || r.Op == "recover"), !r.isNews() && r.Op != opUp:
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

func asLogged(r *record) []byte { return r.line }

// timeLayout is RFC 3339 with the six digits that RFC 5424 allows at most.
const timeLayout = "2006-01-02T15:04:05.000000Z07:00"

// summary is a short line for people.
func (r *record) summary() string {
	s := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", r.Verdict, r.Kind, r.Op, text.Clip(r.Target, 256)))
	if r.Sandbox.ID != "" {
		s = cmp.Or(r.Sandbox.Name, r.Sandbox.ID) + ": " + s
	}
	if r.Reason != "" {
		s += ": " + text.Clip(r.Reason, 256)
	}
	return text.Line(s)
}
