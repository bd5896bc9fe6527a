package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
)

// hookCall is what a hook needs of an agent's call.
type hookCall struct {
	Event string `json:"hook_event_name"`
	// looksFailed is for the agents that have no event of its own for a failure.
	looksFailed bool
}

// failureSigns are what Gemini CLI adds to the output of a command that has failed, and what such commands print. Codex
// hands a hook the output alone.
var failureSigns = strings.Split("Exit Code: |Permission denied|permission denied|not permitted|EACCES|EPERM|"+
	"Connection refused|ECONNREFUSED|Traceback|KeyError|not set|unbound variable|rror: |FAIL", "|")

// signSeeker looks for them in all that is written to it.
type signSeeker struct {
	tail  []byte
	found bool
}

func (s *signSeeker) Write(p []byte) (int, error) {
	const longest = 32
	s.tail = append(s.tail, p...)
	holds := func(sign string) bool { return bytes.Contains(s.tail, []byte(sign)) }
	s.found = s.found || slices.ContainsFunc(failureSigns, holds)
	s.tail = s.tail[:copy(s.tail, s.tail[max(len(s.tail)-longest, 0):])]
	return len(p), nil
}

// maxMember is more than any member of a [hookCall] takes, however it is escaped.
const maxMember = 1 << 10

// readHookCall reads a JSON object to its end, in constant memory. The object holds a tool's whole input and
// output, which encoding/json would keep in memory. So only the short members are decoded, one at a time.
func readHookCall(r io.Reader) (call hookCall, err error) {
	var signs signSeeker
	in := bufio.NewReaderSize(io.TeeReader(r, &signs), 64<<10)
	var member []byte
	var depth int
	var inString, escaped bool
	for {
		c, err := in.ReadByte()
		if err != nil {
			return call, err
		}
		switch {
		case escaped:
			escaped = false
		case inString:
			inString, escaped = c != '"', c == '\\'
		case c == ' ', c == '\t', c == '\r', c == '\n':
			continue
		case depth == 0 && c != '{':
			return call, errors.New("the input is not a JSON object")
		case depth == 1 && (c == ',' || c == '}'):
			if len(member) < maxMember {
				err = json.Unmarshal(append(member, '}'), &call)
			}
			if err != nil || c == '}' {
				call.looksFailed = signs.found
				return call, err
			}
			member = append(member[:0], '{')
			continue
		case c == '"':
			inString = true
		case c == '{', c == '[':
			depth++
		case c == '}', c == ']':
			depth--
		}
		if len(member) < maxMember {
			member = append(member, c)
		}
	}
}
