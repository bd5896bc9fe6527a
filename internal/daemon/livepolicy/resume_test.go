package livepolicy

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/policy"
)

// fullEngine notes the policies that it is given, and takes none.
type fullEngine struct {
	engine.Engine
	given []*policy.Policy
}

var errFull = errors.New("no room")

func (e *fullEngine) Change(_ *bpf.Sandbox, _ *broker.Plan, p *policy.Policy) error {
	e.given = append(e.given, p)
	return errFull
}

// The enforcers may have the new rules already, and must not go back to the old ones, even if the change fails.
func TestResumeStartsWithAnUnfinishedChange(t *testing.T) {
	sources := []policy.Source{{Name: "policy"}}
	granted := policy.Rule{Kind: policy.FilesRead, Pattern: "/granted", Until: time.Now().Add(time.Hour)}
	old := &policy.Rules{Sources: sources, List: []policy.Rule{granted}}
	enforcer, aborted := &fullEngine{}, false
	l := Policy{
		Current: new(atomic.Pointer[policy.Policy]), Engine: enforcer, Folder: &state.Folder{Dir: t.TempDir()},
		Record: &state.Record{Rules: old, Change: &state.Change{Rules: &policy.Rules{Sources: sources}}},
		Abort:  func(string, error) { aborted = true },
	}
	p, err := Adopted(l.Record)
	if err != nil {
		t.Fatal(err)
	}
	l.Current.Store(p)
	if err := l.Resume(); !errors.Is(err, errFull) || !aborted {
		t.Fatalf("got %v, and aborted is %t", err, aborted)
	}
	for i, given := range append(enforcer.given, p) {
		if given.MayRead("/granted") {
			t.Errorf("policy %d has the old rules", i)
		}
	}
}
