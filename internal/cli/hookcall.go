package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
)

// hookCall is what a hook needs of an agent's call.
type hookCall struct {
	Event string `json:"hook_event_name"`
}

// maxMember is more than any member of a [hookCall] takes, however it is escaped.
const maxMember = 1 << 10

// readHookCall reads a JSON object to its end, in constant memory. The object holds a tool's whole input and
// output, which encoding/json would keep in memory. So only the short members are decoded, one at a time.
func readHookCall(r io.Reader) (call hookCall, err error) {
	in := bufio.NewReaderSize(r, 64<<10)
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
