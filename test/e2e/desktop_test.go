//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"github.com/godbus/dbus/v5"

	"github.com/agentd/agentd/test/internal/harness"
)

const (
	notifications       = "org.freedesktop.Notifications"
	notificationsObject = "/org/freedesktop/Notifications"
)

// desktop is a real session bus, with a notification server at which the test is the person.
type desktop struct {
	c       *harness.Case
	address string
	server  *dbus.Conn

	mu    sync.Mutex
	shown []notification
}

type notification struct {
	number        uint32
	summary, body string
	// actions has each button's key, and then its label.
	actions []string
	closed  bool
}

// startDesktop gives the user a session bus. Unlike a login's, it lets the test in too.
func startDesktop(c *harness.Case) *desktop {
	c.Helper()
	d := &desktop{c: c, address: "unix:path=" + c.Home + "/bus"}
	config := c.Write("../bus.conf", fmt.Sprintf(`<busconfig><type>session</type><listen>%s</listen>
		<policy context="default"><allow user="*"/><allow own="*"/>
		<allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/></policy></busconfig>`, d.address))
	bus := exec.Command("dbus-daemon", "--nofork", "--config-file", config)
	bus.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	c.Start(bus)
	d.server = d.connect()
	c.Must(d.server.Export(d, notificationsObject, notifications))
	_, err := d.server.RequestName(notifications, 0)
	c.Must(err)
	c.Env = append(c.Env, "DBUS_SESSION_BUS_ADDRESS="+d.address)
	return d
}

func (d *desktop) connect() (conn *dbus.Conn) {
	d.c.Helper()
	d.c.Until("the bus", func() bool {
		conn, _ = dbus.Connect(d.address)
		return conn != nil
	})
	d.c.Cleanup(func() { conn.Close() })
	return conn
}

func (d *desktop) GetCapabilities() ([]string, *dbus.Error) {
	return []string{"actions", "body", "body-markup"}, nil
}

func (d *desktop) Notify(
	_ string, _ uint32, _, summary, body string, actions []string, _ map[string]dbus.Variant, _ int32,
) (uint32, *dbus.Error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := notification{number: uint32(len(d.shown) + 1), summary: summary, body: body, actions: actions}
	d.shown = append(d.shown, n)
	return n.number, nil
}

func (d *desktop) CloseNotification(number uint32) *dbus.Error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shown[number-1].closed = true
	return nil
}

// all returns every notification so far.
func (d *desktop) all() []notification {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.shown)
}

// await returns the notification with a number, from 1.
func (d *desktop) await(number int) notification {
	d.c.Helper()
	d.c.Until("a notification", func() bool { return len(d.all()) >= number })
	return d.all()[number-1]
}

// click has someone on the bus say that the button with a label was pressed.
func click(from *dbus.Conn, n notification, label string) error {
	i := slices.Index(n.actions, label)
	if i < 1 {
		return fmt.Errorf("%+v has no button %q", n, label)
	}
	return from.Emit(notificationsObject, notifications+".ActionInvoked", n.number, n.actions[i-1])
}
