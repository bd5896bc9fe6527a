package broker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/policy"
)

// Update gives a running broker other rules, which its plan can carry.
type Update struct {
	Rules *policy.Rules
	// Hidden takes the place of the plan's.
	Hidden bool
}

// UnmarshalJSON refuses a field that this broker does not know: it may restrict something. The daemon sends none
// on purpose; see [policy.Terms].
func (u *Update) UnmarshalJSON(text []byte) error {
	type fields Update // without this method
	in := json.NewDecoder(bytes.NewReader(text))
	in.DisallowUnknownFields()
	return in.Decode((*fields)(u))
}

// inForce is the rules of one moment.
type inForce struct {
	policy *policy.Policy
	rules  *policy.Rules // as they came
	hidden bool
	expiry time.Time
}

func (f *inForce) expired() bool { return !f.expiry.IsZero() && !time.Now().Before(f.expiry) }

// liveRules is swapped whole. A grant ends here on time, whether or not a daemon runs.
type liveRules struct {
	changing sync.Mutex
	current  atomic.Pointer[inForce]
}

func (l *liveRules) get() *inForce {
	if f := l.current.Load(); !f.expired() {
		return f
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	if f := l.current.Load(); f.expired() {
		if err := l.compile(Update{f.rules, f.hidden}, nil); err != nil {
			panic(fmt.Errorf("end a grant: %w", err))
		}
	}
	return l.current.Load()
}

func (l *liveRules) set(u Update) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	return l.compile(u, nil)
}

func (l *liveRules) compile(u Update, compiled []byte) error {
	rules, _ := u.Rules.At(time.Now())
	p, err := policy.Recompile(rules, compiled)
	if err == nil {
		l.current.Store(&inForce{p, rules, u.Hidden, rules.Expiry()})
	}
	return err
}

// Update returns when the broker judges each new call by other rules. Its plan must be Live.
func (c *Client) Update(u Update) error { return askWith(c, requestUpdate, u) }
