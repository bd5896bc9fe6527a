package resolver

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

// This file closes addresses: when their time is up, or the book is full. c.writing is held throughout.

func (c *Client) makeRoom() error {
	for c.book.order.Len() >= maxEntries {
		oldest := c.book.order.Front().Value.(*entry)
		if err := c.closeEntry(oldest); err != nil {
			return err
		}
		c.edit(func() { c.book.remove(oldest) })
	}
	return nil
}

// closeEntry closes the ports that only e holds open. If it cannot, e goes on holding them.
func (c *Client) closeEntry(e *entry) error {
	was, last := *e, false
	c.edit(func() { last = c.book.release(e) })
	if !last {
		return nil
	}
	if err := c.gate.Close(e.Addr); err != nil {
		c.edit(func() { c.book.hold(e, was.ports, was.Closes) })
		return fmt.Errorf("close %s: %w", e.Addr, err)
	}
	if rest := c.book.ports(e.Addr); len(rest) > 0 {
		return c.gate.Open(e.Addr, rest)
	}
	return nil
}

// sweepBy schedules a sweep for at, unless an earlier one is due.
func (c *Client) sweepBy(at time.Time) {
	if !c.sweepAt.IsZero() && !at.Before(c.sweepAt) {
		return
	}
	c.sweepAt = at
	if c.sweeper != nil {
		c.sweeper.Stop()
	}
	c.sweeper = time.AfterFunc(time.Until(at), func() {
		c.writing.Lock()
		defer c.writing.Unlock()
		if c.closed {
			return
		}
		if err := c.closeDue(); err != nil {
			slog.Error("cannot close an address whose time is up; trying again in a minute", "error", err)
		}
	})
}

// closeDue closes the entries whose time is up, and arranges the next sweep.
func (c *Client) closeDue() (err error) {
	var next, earliest time.Time
	now := time.Now()
	for e := range c.book.entries() {
		if !e.Pinned && e.ports != nil && !e.Closes.After(now) {
			err = errors.Join(err, c.closeEntry(e))
			earliest = now.Add(sweepInterval)
			c.saveSoon()
		}
		if !e.Pinned && e.ports != nil && (next.IsZero() || e.Closes.Before(next)) {
			next = e.Closes
		}
	}
	c.sweepAt = time.Time{}
	if !next.IsZero() {
		c.sweepBy(slices.MaxFunc([]time.Time{next, earliest}, time.Time.Compare))
	}
	return err
}
