// Package notify brings a sandbox's requests to the person who started it. It runs in their agentctl, outside the
// sandbox, which can reach neither that process nor the session's bus.
package notify

import (
	"io"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/agentd/agentd/internal/api"
)

const (
	// settling spares a short command the connection.
	settling = 200 * time.Millisecond
	// pause bounds how often a sandbox can have the bell rung, and how often an absent daemon is tried.
	pause = time.Second
	// maxShown keeps a sandbox from filling the desktop. Further requests are shown as those are answered.
	maxShown = 3
)

// Watcher tells of one sandbox's requests.
type Watcher struct {
	Client  *api.Client
	Sandbox api.Sandbox
	// Terminal, if set, has its bell rung.
	Terminal io.Writer
	// Save returns what remembers a request's approval for the workspace, or nil if nothing can.
	Save func(api.Request) func() error

	desktop desktop
	pending []api.Request
	rung    time.Time
	// offered are the pending requests that have had a notification.
	offered []string
}

// Start watches until stop is called, which takes the notifications away.
func (w *Watcher) Start() (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	lists := make(chan []api.Request)
	poller := time.AfterFunc(settling, func() { w.poll(lists, stopping) })
	go func() {
		defer close(stopped)
		defer w.desktop.close()
		for {
			select {
			case list := <-lists:
				w.update(list)
			case signal, open := <-w.desktop.signals:
				w.hear(signal, open)
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		poller.Stop()
		close(stopping)
		select {
		case <-stopped:
		case <-time.After(pause): // the desktop does not answer
		}
	}
}

// poll waits out a restart of the daemon.
func (w *Watcher) poll(lists chan<- []api.Request, stopping <-chan struct{}) {
	var known []api.Request
	for {
		asked := time.Now()
		list, err := w.Client.AwaitRequests(w.Sandbox.ID, known, api.MaxWait)
		if err != nil || sameIDs(list, known) {
			select {
			case <-time.After(pause - time.Since(asked)):
				continue
			case <-stopping:
				return
			}
		}
		known = list
		select {
		case lists <- list:
		case <-stopping:
			return
		}
	}
}

func sameIDs(a, b []api.Request) bool {
	return slices.EqualFunc(a, b, func(a, b api.Request) bool { return a.ID == b.ID })
}

func has(list []api.Request, id string) bool {
	return slices.ContainsFunc(list, func(r api.Request) bool { return r.ID == id })
}

func (w *Watcher) update(list []api.Request) {
	isNew := func(r api.Request) bool { return !has(w.pending, r.ID) }
	if w.Terminal != nil && slices.ContainsFunc(list, isNew) && time.Since(w.rung) > pause {
		_, _ = io.WriteString(w.Terminal, "\a") // it may have hung up
		w.rung = time.Now()
	}
	w.pending = list
	isSettled := func(id string) bool { return !has(list, id) }
	w.offered = slices.DeleteFunc(w.offered, isSettled)
	w.desktop.withdraw(isSettled)
	w.offer()
}

func (w *Watcher) offer() {
	for _, r := range w.pending {
		if len(w.desktop.shown) < maxShown && !slices.Contains(w.offered, r.ID) {
			w.offered = append(w.offered, r.ID)
			w.desktop.show(w.noticeOf(r))
		}
	}
}

func (w *Watcher) hear(signal *dbus.Signal, open bool) {
	if !open { // the bus has gone; the next request tries again
		w.desktop = desktop{}
		return
	}
	id, action := w.desktop.answerIn(signal)
	if i := slices.IndexFunc(w.pending, func(r api.Request) bool { return r.ID == id }); i >= 0 {
		if err := w.decide(w.pending[i], action); err != nil {
			w.desktop.show(failureNotice(err))
		}
	}
	w.offer()
}

func (w *Watcher) decide(r api.Request, action string) (err error) {
	switch action {
	case deny:
		_, err = w.Client.Reject(r.ID)
	case allow, allowAlways:
		_, err = w.Client.Approve(r.ID, api.Term{})
	}
	if err == nil && action == allowAlways {
		return w.Save(r)()
	}
	return err
}
