package sink

import (
	"context"
	"time"
)

// timeout bounds each wait for a receiver.
const timeout = 30 * time.Second

// transport speaks one protocol. It connects when it first has to.
type transport interface {
	// send passes on records, in order, and says what became of them, also if it then failed.
	send(ctx context.Context, batch []record) (receipt, error)
	// confirm returns nil if all that send has taken since the last confirm is delivered.
	confirm(ctx context.Context) error
	// close drops the connection, if there is one.
	close()
}

// receipt accounts for the start of a batch.
type receipt struct {
	// done records need never be sent again. The others wait for confirm.
	done int
	// refused of those were turned down for good.
	refused int
	// answer is the receiver's own words about that, or a warning.
	answer string
}

// holdOff is a receiver's answer that it takes no records for now.
type holdOff struct {
	error
	// pause is the least wait before the next attempt.
	pause time.Duration
	// answer is its own words. They may quote a record, and so stay out of events, which all users see.
	answer string
}
