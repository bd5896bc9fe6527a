package audit

import "time"

// Retention bounds the log by the size of its files and the age of their records. 0 is no bound.
type Retention struct {
	Size int64
	Age  time.Duration
}

// Retain sets the bounds, which hold from now on.
func (l *Log) Retain(r Retention) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retention = r
}
