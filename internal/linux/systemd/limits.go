package systemd

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"
	bus "github.com/godbus/dbus/v5"
)

// SetLimits sets numeric properties of a unit, such as MemoryMax, for as long as it runs.
func (c *Client) SetLimits(unit string, limits map[string]uint64) error {
	var properties []dbus.Property
	for name, value := range limits {
		properties = append(properties, dbus.Property{Name: name, Value: bus.MakeVariant(value)})
	}
	err := c.call(func(ctx context.Context, conn *dbus.Conn) error {
		return conn.SetUnitPropertiesContext(ctx, unit, true, properties...)
	})
	if err != nil {
		return fmt.Errorf("have systemd limit %s: %w", unit, err)
	}
	return nil
}
