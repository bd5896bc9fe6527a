package service

import (
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

const (
	maxStatus = 500
	maxName   = 40
)

// filter returns the assignments of a message that tell of the service's state, and the names of the others. Those
// could make another process the unit's main one, store descriptors in the manager, or put off a time-out.
func filter(message string) (passed string, withheld []string) {
	var kept []string
	// systemd ends a line at each of these.
	endsLine := func(r rune) bool { return r == '\n' || r == '\r' || r == 0 }
	for line := range strings.FieldsFuncSeq(message, endsLine) {
		name, value, _ := strings.Cut(line, "=")
		switch {
		case name == "BARRIER":
		case name == "STATUS":
			kept = append(kept, "STATUS="+text.Clip(text.Line(value), maxStatus))
		case tellsState(name, value):
			kept = append(kept, line)
		default:
			withheld = append(withheld, text.Clip(name, maxName))
		}
	}
	return strings.Join(kept, "\n"), withheld
}

func tellsState(name, value string) bool {
	switch name {
	case "READY", "RELOADING", "STOPPING":
		return value == "1"
	case "WATCHDOG":
		return value == "1" || value == "trigger"
	case "ERRNO", "MONOTONIC_USEC":
		_, err := strconv.ParseUint(value, 10, 64)
		return err == nil
	}
	return false
}
