package broker

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

func TestRefusedOpenBecomesAnEvent(t *testing.T) {
	dir := tempDir(t)
	file := dir + "/file"
	must(t, os.WriteFile(file, []byte("kept"), 0o600))
	write := policy.Rule{Kind: policy.FilesWrite, Pattern: dir, Name: "the allowance"}
	b := testBroker(t, Plan{TrapFiles: true}, write)
	d := connect(t, b)
	must(t, openThrough(t, b, file, unix.O_WRONLY))

	deny := policy.Rule{Kind: policy.FilesDeny, Pattern: file, Name: "the denial"}
	must(t, d.Update(Update{Rules: rulesOf(write, deny)}))
	if err := openThrough(t, b, file, unix.O_WRONLY|unix.O_TRUNC); !errors.Is(err, unix.EACCES) {
		t.Errorf("the open gave %v", err)
	}
	if text, _ := os.ReadFile(file); string(text) != "kept" {
		t.Errorf("the file holds %q", text)
	}
	events := d.received(t)
	if len(events) != 1 {
		t.Fatalf("got %+v", events)
	}
	e := events[0]
	if e.Verdict != audit.Deny || e.Target != file || e.Rule != deny.Name || e.Process.PID != os.Getpid() {
		t.Errorf("got %+v", e)
	}
}

func TestUpdateThatIsNotUnderstoodIsRefused(t *testing.T) {
	const good = `{"Rules":{"sources":[{"name":"p"}],"rules":[{"kind":"files.deny","pattern":"/a"}]},"Hidden":true}`
	var b broker
	apply := func(text string) error {
		var u Update
		if err := json.Unmarshal([]byte(text), &u); err != nil {
			return err
		}
		return b.update(u)
	}
	must(t, apply(good))
	before := b.rules.Load()
	if !before.hidden {
		t.Error("Hidden was dropped")
	}
	for _, known := range []string{"files.deny", "pattern", "Hidden"} {
		err := apply(strings.Replace(good, known, "novel", 1))
		if err == nil || !strings.Contains(err.Error(), "novel") || b.rules.Load() != before {
			t.Errorf("in place of %s: got %v", known, err)
		}
	}
}

// The brokers of earlier versions, which a daemon adopts, understand exactly these.
func TestMessagesKeepTheirSpelling(t *testing.T) {
	kinds := []byte{msgListen, msgUpdate, msgDeadline, msgTrace, msgRevision, noticeAttached, noticeBound, noticeIPC}
	if string(kinds) != "LUDTRabi" {
		t.Errorf("the kinds are %s", kinds)
	}
	text, err := json.Marshal([]any{Update{}, deadline{}})
	must(t, err)
	if string(text) != `[{"Rules":null,"Hidden":false},{"At":"0001-01-01T00:00:00Z","Sooner":false}]` {
		t.Errorf("got %s", text)
	}
}

func TestOnlyTheSameRevisionIsAccepted(t *testing.T) {
	d := connect(t, testBroker(t, Plan{}))
	for _, other := range []int{revision - 1, revision + 1} {
		must(t, d.CheckRevision())
		if askWith(d.Client, msgRevision, other) == nil {
			t.Errorf("revision %d was accepted", other)
		}
		if err := d.CheckRevision(); !errors.Is(err, errOtherRevision) {
			t.Errorf("a broker that hangs up gave %v", err)
		}
		d.dial(t)
	}
}

func TestDeadline(t *testing.T) {
	longAgo, later := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	want := func(t *testing.T, f *freezer, frozen bool) {
		t.Helper()
		if f.frozen() != frozen {
			t.Fatalf("frozen is not %v", frozen)
		}
	}
	awaitFreeze := func(t *testing.T, f *freezer) {
		t.Helper()
		for start := time.Now(); !f.frozen() && time.Since(start) < 10*time.Second; {
			time.Sleep(time.Millisecond)
		}
		want(t, f, true)
	}
	set := func(t *testing.T, f *freezer, state string) { // as a person's pause or resume does
		_, err := unix.Pwrite(f.file, []byte(state), 0)
		must(t, err)
	}
	for name, test := range map[string]func(*testing.T, *daemon, *freezer){
		"holds until it is replaced": func(t *testing.T, d *daemon, f *freezer) {
			must(t, d.TightenDeadline(later))
			want(t, f, false)
			for _, at := range []time.Time{longAgo, later, {}} {
				must(t, d.TightenDeadline(at))
				want(t, f, true)
			}
			must(t, d.SetDeadline(later))
			want(t, f, false)
			if e := d.received(t); len(e) != 2 || e[0].Op != audit.OpPause || e[1].Op != audit.OpResume {
				t.Errorf("got %+v", e)
			}
		},
		"gives a connected daemon time": func(t *testing.T, d *daemon, f *freezer) {
			at := time.Now()
			must(t, d.SetDeadline(at))
			awaitFreeze(t, f)
			if waited := time.Since(at); waited < grace {
				t.Errorf("frozen after %v", waited)
			}
		},
		"gives none once the daemon has left": func(t *testing.T, d *daemon, f *freezer) {
			must(t, d.SetDeadline(time.Now()))
			d.Leave()
			d.dial(t) // which the broker answers only after it has seen the other leave
			must(t, f.check())
			want(t, f, true)
		},
		"comes while no daemon runs": func(t *testing.T, d *daemon, f *freezer) {
			at := time.Now().Add(100 * time.Millisecond)
			must(t, d.SetDeadline(at))
			d.Leave()
			awaitFreeze(t, f)
			if time.Now().Before(at) {
				t.Error("frozen early")
			}
		},
		"outlasts a person's resume": func(t *testing.T, d *daemon, f *freezer) {
			must(t, d.SetDeadline(longAgo))
			set(t, f, "0")
			awaitFreeze(t, f)
		},
		"leaves a person's pause alone": func(t *testing.T, d *daemon, f *freezer) {
			set(t, f, "1")
			must(t, d.SetDeadline(longAgo))
			must(t, d.SetDeadline(time.Time{}))
			want(t, f, true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testBroker(t, Plan{})
			d := connect(t, b)
			test(t, d, &b.freezer)
			must(t, b.freezer.setDeadline(deadline{}))
		})
	}
}
