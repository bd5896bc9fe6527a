package audit

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/agentd/agentd/policy"
)

// The causes of a sandbox's end.
const (
	// CauseExit is a command that has exited, and CauseSignal one that has died of a signal.
	CauseExit   policy.Cause = "exit"
	CauseSignal policy.Cause = "signal"
	// CauseKill is a caller's wish.
	CauseKill        policy.Cause = "kill"
	CauseTimeLimit   policy.Cause = "time_limit"
	CauseOutOfMemory policy.Cause = "out_of_memory"
	// CauseFault is agentd's own choice, for a sandbox that it could not keep confined or working.
	CauseFault policy.Cause = "fault"
	// CauseGone says no more than that the command, or every process, has gone.
	CauseGone policy.Cause = "gone"
)

// Status is a command's exit status as a shell gives it. The zero Status is none, which 0 is not.
type Status struct {
	Code  uint8
	Known bool
}

// MarshalJSON writes the number.
func (s Status) MarshalJSON() ([]byte, error) {
	return strconv.AppendUint(nil, uint64(s.Code), 10), nil
}

// UnmarshalJSON reads the number.
func (s *Status) UnmarshalJSON(number []byte) error {
	s.Known = string(number) != "null"
	return json.Unmarshal(number, &s.Code)
}

// Ending says for people how a sandbox has ended, as in "exit, status 7". It is empty for any other event.
func (f *Facts) Ending() string {
	switch {
	case !f.Ends():
		return ""
	case f.Status.Known:
		return fmt.Sprintf("%s, status %d", f.Cause, f.Status.Code)
	}
	return string(f.Cause)
}
