package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

var denialsAndNet = &Filter{Verdicts: []audit.Verdict{audit.Deny}, Kinds: []audit.Kind{audit.Net}}

func (b *fixture) addAllowed(kind audit.Kind, n int) {
	for i := range n {
		b.log.Add(audit.Event{Facts: audit.Facts{Kind: kind, Verdict: audit.Allow, Target: fmt.Sprint(i)}})
	}
	b.log.Flush()
}

func TestFilterSendsWhatMatchesEitherList(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.filter = denialsAndNet
		b.addAllowed(audit.File, 1000)
		b.add("a", 2)
		b.addAllowed(audit.Net, 1)
		b.addAllowed(audit.Exec, 7)
		b.apply()
		b.want(1001, 1003)
		if s := b.set.Status()[0]; s.Lag != 0 || s.Sent != 3 || s.Dropped != 0 {
			t.Errorf("%+v", s)
		}
		b.shut()
		b.open()
		b.filter = nil // the saved cursor is past what was left out, and fits the log
		b.apply()
		b.addAllowed(audit.File, 1)
		b.want(1011, 1011)
	})
}

func TestFilterSkipsNothingThatAnOutageHolds(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.filter = denialsAndNet
		b.failWith(down)
		b.apply()
		b.add("a", 2)
		b.addAllowed(audit.File, 5)
		b.want(1, 0, "sink_down")
		b.apply()
		b.addAllowed(audit.File, 5)
		b.want(1, 0)
		if s := b.set.Status()[0]; s.Up {
			t.Errorf("%+v", s)
		}
		b.failWith(nil)
		b.want(1, 2, "sink_up")
	})
}

// confirming is like syslog: nothing is delivered until it is confirmed, which fails the first time.
type confirming struct {
	*fixture
	confirms int
}

func (c *confirming) send(ctx context.Context, batch []record) (receipt, error) {
	_, err := c.fixture.send(ctx, batch)
	return receipt{}, err
}

func (c *confirming) confirm(context.Context) error {
	c.confirms++
	if c.confirms == 1 {
		return errors.New("reset")
	}
	return nil
}

func TestFilterSkipsNothingThatIsUnconfirmed(t *testing.T) {
	withFixture(t, func(b *fixture) {
		out := &confirming{fixture: b}
		b.add("a", 1)
		b.addAllowed(audit.File, 5)
		b.set.Apply(&Plan{[]spec{{"it", out, denialsAndNet}}})
		time.Sleep(time.Hour)
		s := b.set.Status()[0]
		b.set.Close()
		if !slices.Equal(b.got, []uint64{1, 1}) || out.confirms != 2 || s.Lag != 0 || s.Sent != 1 {
			t.Errorf("sent %v with %d confirms; %+v", b.got, out.confirms, s)
		}
	})
}
