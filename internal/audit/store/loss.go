package store

import (
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// maxLosers bounds the memory of a log whose disk stays full. The loss of further sandboxes is counted as nobody's.
const maxLosers = 10_000

// losses counts, for each sandbox, the events that were dropped and that no record reports yet.
type losses map[audit.Sandbox]uint64

func (l *losses) add(owner audit.Sandbox, count uint64) {
	if count == 0 {
		return
	}
	if *l == nil {
		*l = losses{}
	}
	if len(*l) >= maxLosers && (*l)[owner] == 0 {
		owner = audit.Sandbox{}
	}
	(*l)[owner] += count
}

func (l *losses) total() (sum uint64) {
	for _, count := range *l {
		sum += count
	}
	return sum
}

// events returns the records that report the losses.
func (l *losses) events() (events []*audit.Event) {
	for owner, count := range *l {
		e := audit.Lost(count, "The log's disk was full, failing or too slow.")
		e.Time, e.Sandbox = time.Now(), owner
		events = append(events, &e)
	}
	return events
}
