package harness

import (
	"net/netip"
	"strings"
	"sync"
)

// owners says which test has set the answer for a name.
var owners sync.Map

// claim fails the second test to set a name. The two would race only now and then, and far from the cause.
func (c *Case) claim(name string) {
	c.Helper()
	test, _, _ := strings.Cut(c.Name(), "/")
	if owner, _ := owners.LoadOrStore(name, test); owner != test {
		c.Fatalf("%s sets %s too; choose another name", owner, name)
	}
}

// SetRecords sets the answer for a name of this test's own, in zone file syntax.
func (c *Case) SetRecords(name string, records ...string) {
	c.Helper()
	c.claim(name)
	c.Must(Rig.World.SetRecords(name, records...))
}

// SetAddresses makes a name of this test's own lead to some addresses.
func (c *Case) SetAddresses(name string, addresses ...netip.Addr) {
	c.Helper()
	c.claim(name)
	c.Must(Rig.World.SetAddresses(name, addresses...))
}
