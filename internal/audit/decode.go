package audit

import (
	"encoding/json"
	"strings"
)

// Decode reads an event from the start of some JSON, and returns what follows.
//
// Deprecated: use Unmarshal.
func Decode(text string, e *Event) (rest string, ok bool) {
	*e = Event{}
	in := json.NewDecoder(strings.NewReader(text))
	err := in.Decode(e)
	return text[in.InputOffset():], err == nil
}

// Unmarshal decodes a line of the log, whichever release wrote it.
func Unmarshal(line []byte) (*Event, error) {
	e := new(Event)
	err := json.Unmarshal(line, e)
	e.Upgrade()
	return e, err
}
