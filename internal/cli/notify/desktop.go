package notify

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

// These are from the Desktop Notifications Specification of freedesktop.org.
const (
	service      = "org.freedesktop.Notifications"
	object       = "/org/freedesktop/Notifications"
	neverExpires = int32(0)
)

const patience = 5 * time.Second

var markup = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// desktop is the session's notification server. Its zero value connects when it first has something to show. Where
// there is no desktop it shows nothing, and the bell and agentctl pending remain.
type desktop struct {
	bus     *dbus.Conn
	signals chan *dbus.Signal
	shown   []shown
}

// shown is a request's notification.
type shown struct {
	notice
	// server is the unique name of the one who gave it its number. Anyone on the bus can send signals.
	server string
	number uint32
}

func (d *desktop) connect() error {
	bus, err := dbus.SessionBusPrivateNoAutoStartup()
	if err != nil {
		return err
	}
	err = bus.Auth(nil)
	if err == nil {
		err = bus.Hello()
	}
	if err == nil {
		err = bus.AddMatchSignal(dbus.WithMatchInterface(service), dbus.WithMatchObjectPath(object))
	}
	if err != nil {
		bus.Close()
		return err
	}
	d.bus, d.signals = bus, make(chan *dbus.Signal, 16)
	bus.Signal(d.signals)
	return nil
}

func (d *desktop) show(n notice) {
	if d.bus == nil && d.connect() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var abilities []string
	s := shown{notice: n}
	// This call also starts a server that is not running yet.
	err := d.bus.Object(service, object).CallWithContext(ctx, service+".GetCapabilities", 0).Store(&abilities)
	if err == nil {
		err = d.bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetNameOwner", 0, service).Store(&s.server)
	}
	if err != nil {
		return
	}
	if slices.Contains(abilities, "body-markup") {
		n.body = markup.Replace(n.body)
	}
	// Nobody may allow what they have not been shown.
	if !slices.Contains(abilities, "actions") || !slices.Contains(abilities, "body") {
		s.actions = nil
	}
	buttons := []string{}
	for _, key := range s.actions {
		buttons = append(buttons, key, labels[key])
	}
	call := d.bus.Object(s.server, object).CallWithContext(ctx, service+".Notify", 0,
		"agentd", uint32(0), "dialog-question", n.summary, n.body, buttons, map[string]dbus.Variant{}, neverExpires)
	if call.Store(&s.number) == nil && n.request != "" {
		d.shown = append(d.shown, s)
	}
}

// answerIn returns the request whose button a signal tells of, if it does. To close one answers nothing.
func (d *desktop) answerIn(signal *dbus.Signal) (request, action string) {
	if len(signal.Body) != 2 {
		return "", ""
	}
	number, _ := signal.Body[0].(uint32)
	i := slices.IndexFunc(d.shown, func(s shown) bool { return s.server == signal.Sender && s.number == number })
	action, _ = signal.Body[1].(string)
	switch {
	case i < 0:
	case signal.Name == service+".NotificationClosed":
		d.shown = slices.Delete(d.shown, i, i+1)
	case signal.Name == service+".ActionInvoked" && slices.Contains(d.shown[i].actions, action):
		return d.shown[i].request, action
	}
	return "", ""
}

// withdraw takes away the notifications of some requests.
func (d *desktop) withdraw(unwanted func(request string) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	d.shown = slices.DeleteFunc(d.shown, func(s shown) bool {
		if unwanted(s.request) {
			d.bus.Object(s.server, object).CallWithContext(ctx, service+".CloseNotification", 0, s.number)
		}
		return unwanted(s.request)
	})
}

func (d *desktop) close() {
	if d.bus != nil {
		d.withdraw(func(string) bool { return true })
		d.bus.Close()
	}
}
