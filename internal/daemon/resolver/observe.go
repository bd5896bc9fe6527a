package resolver

import "net/netip"

// Observer is told that a name leads to an address, before that is opened. An error keeps it closed.
type Observer func(name string, addr netip.Addr) error

// Observe tells o of each address that is open, and from then on of each lookup. With nil, nobody is told.
func (c *Client) Observe(o Observer) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.observer = o
	return c.tellAll(c.book)
}

// tellAll is called with c.writing held.
func (c *Client) tellAll(b *book) error {
	for e := range b.entries() {
		if err := c.tell(e); err != nil {
			return err
		}
	}
	return nil
}

// tell is called with c.writing held.
func (c *Client) tell(e *entry) error {
	if c.observer == nil || len(e.ports) == 0 {
		return nil
	}
	return c.observer(e.Name, e.Addr)
}
