package events

import (
	"context"
	"slices"
	"testing"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/fixture"
)

func TestTheKernelsVerdictGetsItsRule(t *testing.T) {
	site := fixture.New(t)
	p := site.Policy("files: {write: [.], protect: [./kept]}")
	free, kept := site.Workspace+"/free", site.Workspace+"/kept"
	type told struct {
		verdict    audit.Verdict
		op, target string
		list       policy.Kind
		role       policy.Role
	}
	for name, row := range map[string]struct {
		event bpf.Event
		want  []told
	}{
		"unlisted": {
			bpf.Event{Op: bpf.OpRead, Path: "/srv/a"},
			[]told{{audit.Deny, "read", "/srv/a", policy.FilesRead, ""}},
		},
		"a refused rename": {
			bpf.Event{Op: bpf.OpRename, Path: free, Data: kept},
			[]told{{audit.Deny, "write", kept, policy.FilesProtect, policy.RoleFile}},
		},
		"an allowed rename": {
			bpf.Event{Op: bpf.OpRename, Path: free, Data: free + "2", Allowed: true},
			[]told{
				{audit.Allow, "delete", free, policy.FilesWrite, policy.RoleFile},
				{audit.Allow, "write", free + "2", policy.FilesWrite, policy.RoleFile},
			},
		},
		"a guard": {
			bpf.Event{Op: bpf.OpMode, Path: free, Guard: bpf.GuardSetuid},
			[]told{{audit.Deny, "write", free, "", policy.RoleGuard}},
		},
		"refused under earlier rules": {
			bpf.Event{Op: bpf.OpRead, Path: free},
			[]told{{audit.Deny, "read", free, "", ""}},
		},
	} {
		var got []told
		for _, f := range fileVerdict(row.event, p) {
			got = append(got, told{f.Verdict, f.Op, f.Target, f.List, f.Role})
		}
		if !slices.Equal(got, row.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, row.want)
		}
	}
}

func TestADenialBecomesALineAndIsSummedUp(t *testing.T) {
	files, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	p := fixture.New(t).Policy("")
	log, owner := &Log{Log: files}, audit.Sandbox{ID: "abcdefghij", UID: 1500}
	r := log.Recorder(owner, func() *policy.Policy { return p })
	r.OnDenial = func(e *audit.Event) { e.Request.State = audit.NotRaised }

	denial := audit.Event{Facts: audit.Decided(audit.File, "read", "/srv/a", p.File(policy.Read, "/srv/a")), Count: 2}
	r.Add(denial)
	denial.Quiet = true
	r.Add(denial)
	r.Add(audit.Lost(3, "The queue was full."))
	log.Add(audit.Lost(5, "They could be anyone's."))
	log.LoseStrays(7)
	r.Flush()

	if sum := r.Summary(); sum.Denials != 2 || len(sum.First) != 1 || sum.Lost != 3+5 {
		t.Errorf("got %+v", sum)
	}
	if r.TakeFresh(false).Empty() || !r.TakeFresh(false).Empty() {
		t.Error("a hook is not told once")
	}
	lines := 0
	denied := audit.Filter{Viewer: audit.ViewUser(owner.UID), Denied: true}
	err = files.EachEvent(context.Background(), store.Position{}, denied, func(e *audit.Event, _ []byte) error {
		if e.Sandbox == owner && e.Cause == policy.CauseUnlisted && e.Request.State == audit.NotRaised {
			lines++
		}
		return nil
	}, nil)
	if err != nil || lines != 2 {
		t.Errorf("the log has %d of its denials: %v", lines, err)
	}
}
