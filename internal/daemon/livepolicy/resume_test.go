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

// The enforcers may have the new rules already, and must not go back to the old ones on the way.
func TestResumeStartsWithAnUnfinishedChange(t *testing.T) {
	sources := []policy.Source{{Name: "policy"}}
	granted := policy.Rule{Kind: policy.FilesRead, Pattern: "/granted", Until: time.Now().Add(time.Hour)}
	old, err := policy.Compile(&policy.Rules{Sources: sources, List: []policy.Rule{granted}})
	if err != nil {
		t.Fatal(err)
	}
	enforcer := &fullEngine{}
	l := Policy{
		Current: new(atomic.Pointer[policy.Policy]), Engine: enforcer, Folder: &state.Folder{Dir: t.TempDir()},
		Record: &state.Record{Rules: old.Rules, Change: &state.Change{Rules: &policy.Rules{Sources: sources}}},
		Abort:  func(string, error) {},
	}
	l.Current.Store(old)
	if err := l.Resume(); !errors.Is(err, errFull) {
		t.Fatalf("got %v", err)
	}
	if enforcer.given[0].MayRead("/granted") {
		t.Error("the old rules were written first")
	}
}
