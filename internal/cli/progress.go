package cli

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// Progress is shown only for work that has taken a while, and only on a terminal.
const progressDelay, progressInterval = 700 * time.Millisecond, 100 * time.Millisecond

// progress is one line on stderr, which each report replaces.
type progress struct {
	mu      sync.Mutex
	enabled bool
	shown   bool
	next    time.Time
}

func newProgress() *progress {
	enabled := term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"
	return &progress{enabled: enabled, next: time.Now().Add(progressDelay)}
}

func (p *progress) show(doing string, done, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.enabled || time.Now().Before(p.next) {
		return
	}
	p.shown, p.next = true, time.Now().Add(progressInterval)
	switch {
	case total > 0:
		doing += fmt.Sprintf(", %d of %d", done, total)
	case done > 0:
		doing += fmt.Sprintf(", %d so far", done)
	}
	fmt.Fprintf(os.Stderr, "\ragentctl: %s…\x1b[K", doing)
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	p.shown = false
}

// whileWaiting says what the daemon is doing, should that take long. The function that it returns ends that.
func whileWaiting(doing string) (done func()) {
	p := newProgress()
	timer := time.AfterFunc(progressDelay, func() { p.show(doing, 0, 0) })
	return func() {
		timer.Stop()
		p.mu.Lock()
		p.enabled = false
		p.mu.Unlock()
		p.clear()
	}
}
