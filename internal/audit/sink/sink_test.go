package sink

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a real log with one sink, and is itself the sink's transport. Its tests run on synctest's clock.
type fixture struct {
	*testing.T
	dir string
	log *store.Log
	set *Set
	// filter is that of the next apply.
	filter *Filter

	mu       sync.Mutex
	fail     func(context.Context) error
	got      []uint64
	attempts []time.Time
	notes    []string
}

func withFixture(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fixture{T: t, dir: t.TempDir()}
		b.open()
		defer b.shut()
		test(b)
	})
}

func (b *fixture) open() {
	var err error
	b.log, err = store.Open(b.dir + "/audit")
	must(b.T, err)
	b.set = New(b.log, b.dir, func(e audit.Event) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.notes = append(b.notes, e.Op+": "+e.Reason)
		b.log.Add(e)
	})
}

func (b *fixture) shut() {
	b.set.Close()
	must(b.T, b.log.Close())
}

func (b *fixture) apply() { b.set.Apply(&Plan{[]spec{{"it", b, b.filter}}}) }

func (b *fixture) add(name string, n int) {
	for i := range n {
		facts := audit.Facts{Kind: audit.File, Op: "read", Verdict: audit.Deny, Target: fmt.Sprint(name, i)}
		b.log.Add(audit.Event{Facts: facts})
	}
	b.log.Flush()
}

func (b *fixture) failWith(f func(context.Context) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fail = f
}

func down(context.Context) error { return errors.New("down") }

func (b *fixture) send(ctx context.Context, batch []record) (receipt, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.attempts = append(b.attempts, time.Now())
	if b.fail != nil {
		if err := b.fail(ctx); err != nil {
			return receipt{}, err
		}
	}
	for _, r := range batch {
		b.got = append(b.got, r.Seq)
	}
	return receipt{done: len(batch)}, nil
}

func (*fixture) confirm(context.Context) error { return nil }
func (*fixture) close()                        {}

// want lets an hour pass, and checks what has been sent and noted since it was last called.
func (b *fixture) want(from, to uint64, notes ...string) {
	b.Helper()
	time.Sleep(time.Hour)
	b.mu.Lock()
	defer b.mu.Unlock()
	var seqs []uint64
	for ; from <= to; from++ {
		seqs = append(seqs, from)
	}
	if !slices.Equal(b.got, seqs) || !slices.EqualFunc(b.notes, notes, strings.HasPrefix) {
		b.Fatalf("sent %v and noted %q; want %v and %q", b.got, b.notes, seqs, notes)
	}
	b.got, b.notes = nil, nil
}

func TestGoesOnFromItsCursor(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.add("a", 2000)
		b.apply()
		b.want(1, 2000)
		b.apply()
		b.add("b", 5)
		b.shut()
		b.want(2001, 2005)
		b.open()
		b.add("c", 1)
		b.apply()
		b.want(2006, 2006)
	})
}

func TestOutage(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.failWith(down)
		b.apply()
		b.add("a", 3)
		b.want(1, 0, "sink_down: Records from 1 on wait in the log: down.")
		if s := b.set.Status()[0]; s.Up || s.Lag != 4 || s.Sent != 0 || s.Failures < 120 || s.Failures > 250 {
			t.Errorf("after an hour down: %+v", s)
		}
		b.failWith(nil)
		b.want(1, 5, "sink_up")
		if s := b.set.Status()[0]; !s.Up || s.Lag != 0 || s.Sent != 5 {
			t.Errorf("after the outage: %+v", s)
		}
		first := b.attempts[1].Sub(b.attempts[0])
		tenth, next := b.attempts[10].Sub(b.attempts[9]), b.attempts[11].Sub(b.attempts[10])
		if first > minPause || tenth < maxPause/2 || tenth == next {
			t.Errorf("the pauses were %v, and later %v and %v", first, tenth, next)
		}
	})
}

func TestWaitsAsLongAsItIsAsked(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.failWith(func(ctx context.Context) error { return holdOff{error: down(ctx), pause: 40 * time.Minute} })
		b.apply()
		b.add("a", 1)
		b.want(1, 0, "sink_down")
		if s := b.set.Status()[0]; s.Failures != 2 {
			t.Errorf("after an hour: %+v", s)
		}
	})
}

func TestFlappingComesToRest(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.failWith(func(ctx context.Context) error {
			if len(b.attempts)%2 == 1 {
				return down(ctx)
			}
			return nil
		})
		b.apply()
		b.add("a", 1)
		b.want(1, 3, "sink_down", "sink_up")
	})
}

func TestCloseLeavesAStalledSendUnsent(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.failWith(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		b.apply()
		b.add("a", 600)
		synctest.Wait()
		start := time.Now()
		b.shut()
		if time.Since(start) > drainTime {
			t.Errorf("closing took %v", time.Since(start))
		}
		b.failWith(nil)
		b.open()
		b.apply()
		b.want(1, 600)
	})
}

// expire does what retention does, and leaves the records after seq.
func (b *fixture) expire(seq int) {
	b.shut()
	files, err := filepath.Glob(b.dir + "/audit/*.jsonl")
	must(b.T, err)
	var all []byte
	for _, file := range files {
		data, err := os.ReadFile(file)
		must(b.T, errors.Join(err, os.Remove(file)))
		all = append(all, data...)
	}
	rest := strings.SplitAfterN(string(all), "\n", seq+1)[seq]
	must(b.T, os.WriteFile(fmt.Sprintf("%s/audit/%020d.jsonl", b.dir, seq+1), []byte(rest), 0o600))
	b.open()
}

func TestGapsBetweenKeptDenialsAreNotedTogether(t *testing.T) {
	flood := func(b *fixture) {
		b.log.Retain(store.Retention{Size: 1 << 20})
		for i := range 10_000 {
			e := audit.Event{Facts: audit.Facts{Kind: audit.File, Verdict: audit.Allow, Target: fmt.Sprint(i)}}
			if i%100 == 0 {
				e.Verdict = audit.Deny
			}
			b.log.Add(e)
		}
		b.log.Flush()
	}
	withFixture(t, func(b *fixture) {
		b.apply()
		b.add("a", 1)
		b.want(1, 1)
		b.shut()
		b.open()
		flood(b)
		b.apply()
		time.Sleep(time.Hour)
		s := b.set.Status()[0]
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.notes) != 1 || !strings.HasPrefix(b.notes[0], "sink_gap: Of records 3 to") ||
			!slices.Contains(b.got, 102) || s.Dropped == 0 || 1+s.Sent+s.Dropped != b.log.Seq() {
			b.Errorf("noted %q, with %+v", b.notes, s)
		}
	})
	withFixture(t, func(b *fixture) { // a new sink has missed nothing
		flood(b)
		b.apply()
		time.Sleep(time.Hour)
		if s := b.set.Status()[0]; s.Dropped != 0 || s.Lag != 0 {
			b.Errorf("%+v", s)
		}
	})
}

func TestGap(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.failWith(down)
		b.apply()
		b.add("a", 9)
		b.want(1, 0, "sink_down")
		b.expire(6)
		b.apply()
		b.want(1, 0, "sink_gap: Records 1 to 6 left", "sink_down")
		b.failWith(nil)
		b.want(7, 13, "sink_up")
		if s := b.set.Status()[0]; s.Dropped != 6 || s.Lag != 0 {
			t.Errorf("%+v", s)
		}
	})
	withFixture(t, func(b *fixture) { // a new sink has missed nothing
		b.add("a", 9)
		b.expire(6)
		b.apply()
		b.want(7, 9)
	})
}

func TestSendsAgainWhenTheCursorDoesNotFit(t *testing.T) {
	for _, cursor := range []string{
		``, `{"format":2,"seq":3}`, `{"format":1,"seq":30}`,
		`{"format":1,"seq":3,"digest":"another"}`, `{"format":1,"seq":5,"digest":"another"}`,
	} {
		withFixture(t, func(b *fixture) {
			must(t, os.Mkdir(b.dir+"/sinks", 0o700))
			must(t, os.WriteFile(b.dir+"/sinks/it.json", []byte(cursor), 0o600))
			b.add("a", 5)
			b.apply()
			b.add("b", 1)
			b.want(1, 7, "sink_rewind")
		})
	}
}

func TestSendsOnWhenTheCursorCannotBeSaved(t *testing.T) {
	withFixture(t, func(b *fixture) {
		must(t, os.MkdirAll(b.dir+"/sinks/it.json.new", 0o700))
		b.apply()
		b.add("a", 5)
		b.want(1, 5)
		b.add("b", 5)
		b.want(6, 10)
	})
}

func TestSeqsGivenUpAtAPowerCutAreNoGap(t *testing.T) {
	for _, sent := range []bool{true, false} {
		withFixture(t, func(b *fixture) {
			b.add("a", 2)
			b.apply()
			b.want(1, 2)
			if !sent {
				b.set.Close()
			}
			b.add("b", 1)
			b.shut()
			must(t, os.WriteFile(b.dir+"/audit/head", []byte(`{"reserved":100,"boot":"earlier"}`), 0o600))
			b.open()
			b.apply()
			time.Sleep(time.Hour)
			s := b.set.Status()[0]
			if s.Dropped != 0 || s.Lag != 0 || len(b.notes) > 0 || !slices.Equal(b.got, []uint64{3, 101}) {
				t.Errorf("%+v; sent %v and noted %q", s, b.got, b.notes)
			}
		})
	}
}
