package store

import (
	"bytes"
	"log/slog"
	"runtime/debug"
	"time"
)

// write is the writer. With nothing to write it sleeps until the oldest file is due to expire.
func (l *Log) write(s *store) {
	defer close(l.closed)
	// These say when to retry or expire, when to give memory back, and when to pack a file.
	var due, free, pack <-chan time.Time
	for {
		select {
		case <-l.wake:
		case <-due:
		case <-pack:
			pack, free = l.packOne(s), time.After(restTime)
			continue
		case <-free:
			l.mu.Lock()
			l.queue.spare = nil
			l.mu.Unlock()
			s.text, free = bytes.Buffer{}, nil
			debug.FreeOSMemory() // an idle program collects no garbage, and would keep it for minutes
			continue
		}
		burst, closing := l.drain(s)
		if closing {
			l.failed = s.close()
			return
		}
		if burst || free != nil {
			free = time.After(restTime)
		}
		if burst || pack == nil && s.nextToPack() >= 0 {
			pack = time.After(restTime)
		}
		due = nil
		if s.failing {
			due = time.After(retryDelay)
		} else if at, ok := s.nextExpiry(); ok {
			due = time.After(max(time.Until(at), foldWindow))
		}
	}
}

// packOne packs the oldest file that waits for it, and returns when to go on, if ever.
func (l *Log) packOne(s *store) <-chan time.Time {
	i := s.nextToPack()
	if i < 0 {
		return nil
	}
	l.setBusy(time.Now())
	defer l.setBusy(time.Time{})
	if err := s.pack(i, allowed); err != nil {
		slog.Warn("cannot compress a file of the audit log", "file", s.segments[i].name, "error", err)
		return time.After(packRetry)
	}
	return time.After(packPause)
}

func (l *Log) setBusy(since time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.busySince = since
}

// drain writes what is queued now, and reports whether that was much, and whether the log is being closed.
func (l *Log) drain(s *store) (burst, closing bool) {
	l.mu.Lock()
	turn, closing := l.asked, l.closing
	batches := l.queue.take()
	s.retention = l.retention
	for sandbox, count := range l.queue.dropped {
		s.unreported.add(sandbox, count)
	}
	l.queue.dropped = nil
	l.busySince = time.Now()
	l.mu.Unlock()

	err := s.maintain()
	for i, b := range batches {
		events, written := b.inOrder(), 0
		if err == nil {
			written, err = s.append(events)
		}
		if err == nil {
			err = s.maintain()
		}
		burst = burst || len(events) > batchLength/2
		l.mu.Lock()
		for _, e := range events[written:] {
			s.unreported.add(e.Sandbox, e.Count)
			l.countDropped(e)
		}
		l.queue.release(b)
		batches[i], l.busySince = nil, time.Now()
		l.mu.Unlock()
	}
	if err != nil {
		if !s.failing {
			slog.Error("cannot write the audit log; events are counted as lost", "error", err)
		}
		_ = s.saveHead() // in place, so that the count outlasts this daemon even on a full disk
	}
	s.failing = err != nil

	l.mu.Lock()
	defer l.mu.Unlock()
	l.served, l.busySince = turn, time.Time{}
	close(l.progress)
	l.progress = make(chan struct{})
	return burst, closing
}
