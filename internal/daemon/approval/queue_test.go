package approval

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/fixture"
	"github.com/agentd/agentd/test/golden"
)

var (
	owner = api.NewCaller(100, 1500, 1500)
	root  = api.NewCaller(101, 0, 0)
)

// bench is a queue whose policy asks about ./asked and a host, and whose baseline asks about ./guarded.
type bench struct {
	*Queue
	t      *testing.T
	site   fixture.Site
	policy *policy.Policy
	events []audit.Event
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, site: fixture.New(t)}
	b.policy = b.site.Policy("files: {write: [.], ask: [./asked], protect: [./kept]}\nnetwork: {ask: [ask.test]}",
		fmt.Sprintf("files: {ask: [%q]}", b.site.Workspace+"/guarded"))
	b.Queue = b.open(t.TempDir())
	return b
}

func (b *bench) open(dir string) *Queue {
	return &Queue{
		Dir:      dir,
		Policy:   func() *policy.Policy { return b.policy },
		Record:   func(e audit.Event) { b.events = append(b.events, e) },
		KnownAs:  func(netip.Addr) []string { return []string{"ask.test"} },
		IsFolder: func(string) bool { return true },
	}
}

// refuse reports a denial in the workspace, and returns its event.
func (b *bench) refuse(op policy.Op, name string, action audit.Action) audit.Event {
	name = b.site.Workspace + "/" + name
	e := audit.Event{Facts: audit.Decided(audit.File, string(op), name, b.policy.File(op, name))}
	e.Action = action
	b.Raise(&e)
	return e
}

func (b *bench) write(name string) audit.Request { return b.refuse(policy.Write, name, "").Request }

func (b *bench) wantPending(want ...string) {
	b.t.Helper()
	var got []string
	for _, r := range b.Pending() {
		name := strings.TrimPrefix(r.Target, b.site.Workspace+"/")
		if r.Subtree {
			name += "/"
		}
		got = append(got, name)
	}
	if !slices.Equal(got, want) {
		b.t.Errorf("%q are pending, want %q", got, want)
	}
}

func (b *bench) reject(id string) {
	b.t.Helper()
	if _, err := b.Reject(audit.Actor{UID: 1500}, id); err != nil {
		b.t.Fatal(err)
	}
}

func TestARefusalRaisesOneRequest(t *testing.T) {
	b := newBench(t)
	e := b.refuse(policy.Write, "asked/a", "")
	if e.Request.State != audit.Waiting || !strings.HasSuffix(e.Reason, " "+e.Request.Sentence()) {
		t.Errorf("got %+v", e.Facts)
	}
	if again := b.write("asked/a"); again != e.Request {
		t.Errorf("a retry has the request %+v, want %+v", again, e.Request)
	}
	if none := b.write("kept/a"); none != (audit.Request{}) {
		t.Errorf("what no approval lifts has the request %+v", none)
	}
	b.wantPending("asked/a")
	if len(b.events) != 1 || b.events[0].Op != audit.OpAsk || b.events[0].Target != e.Request.ID {
		t.Errorf("it recorded %+v", b.events)
	}
}

func TestAConnectionAsksForTheNameOfItsAddress(t *testing.T) {
	b := newBench(t)
	e := audit.Event{Facts: audit.Facts{Kind: audit.Net, Op: audit.OpConnect, Target: "93.184.216.34:443"}}
	b.Raise(&e)
	b.wantPending("ask.test")
}

func TestOnlyDeletingAFolderAsksForAllInIt(t *testing.T) {
	b := newBench(t)
	b.refuse(policy.Delete, "asked/a", audit.Truncate)
	b.refuse(policy.Delete, "asked/b", "")
	b.wantPending("asked/a", "asked/b/")
}

func TestAFoldersApprovalLiftsNoRejection(t *testing.T) {
	b := newBench(t)
	var requests []audit.Request
	for i := range crowd + 2 {
		requests = append(requests, b.write(fmt.Sprint("asked/", i)))
	}
	b.wantPending("asked/0", "asked/1", "asked/2", "asked/3", "asked/")
	file, folder := requests[1].ID, requests[crowd].ID

	b.reject(file)
	if got := b.write("asked/1"); got != (audit.Request{ID: file, State: audit.Rejected}) {
		t.Errorf("a retry has the request %+v", got)
	}
	if _, err := b.Approvable(owner, folder); !api.Conflict.Is(err) {
		t.Errorf("approving the folder: %v", err)
	}
	if _, err := b.Approvable(owner, file); err != nil {
		t.Errorf("undoing the rejection: %v", err)
	}

	b.reject(folder)
	b.wantPending()
	if last := b.events[len(b.events)-1]; last.Op != audit.OpReject || len(last.Settles) != crowd+1 {
		t.Errorf("the rejection is recorded as %+v", last)
	}
}

func TestOnlyRootApprovesWhatTheBaselineAsks(t *testing.T) {
	b := newBench(t)
	request := b.write("guarded")
	if request.State != audit.WaitingForRoot {
		t.Fatalf("got %+v", request)
	}
	for caller, allowed := range map[api.Caller]bool{root: true, owner: false, {}: false} {
		if _, err := b.Approvable(caller, request.ID); (err == nil) != allowed {
			t.Errorf("uid %d: %v", caller.UID(), err)
		}
	}
	if _, err := b.Approvable(root, "unknown"); !api.NotFound.Is(err) {
		t.Errorf("an unknown request: %v", err)
	}
}

func TestRequestsAreBounded(t *testing.T) {
	b := newBench(t)
	var last audit.Event
	for i := range audit.MaxWaiting + 1 {
		last = audit.Event{}
		b.RaiseCall(&last, fmt.Sprint("tool ", i), "tool", "tool")
	}
	if last.Request != (audit.Request{State: audit.NotRaised}) || len(b.list) != audit.MaxWaiting {
		t.Errorf("it has %d, and the last is %+v", len(b.list), last.Request)
	}
}

func TestAChangeOfTheRulesSettlesRequests(t *testing.T) {
	b := newBench(t)
	approved := b.write("asked/a").ID
	b.write("asked/b")
	r, err := b.Approvable(owner, approved)
	if err == nil {
		b.policy, err = policy.Compile(b.policy.Approve(r.Ask, approved, time.Time{}))
	}
	if err != nil {
		t.Fatal(err)
	}
	b.wantPending("asked/b")
	if _, err := b.Approvable(owner, approved); !api.Conflict.Is(err) {
		t.Errorf("approving it again: %v", err)
	}
	b.Prune()
	if _, err := b.Get(approved); !api.NotFound.Is(err) {
		t.Errorf("it is still there: %v", err)
	}
}

func TestRequestsOutliveTheDaemonButSecretsDoNot(t *testing.T) {
	b := newBench(t)
	b.write("asked/a")
	rejected := b.write("asked/b").ID
	b.reject(rejected)
	var call audit.Event
	b.RaiseCall(&call, "tool digest", "tool ***", "tool hunter2")
	if r, err := b.Get(call.Request.ID); err != nil || b.Describe(r).Target != "tool hunter2" {
		t.Errorf("the person is not shown the whole call: %v", err)
	}
	stored, err := os.ReadFile(b.file())
	if err != nil || strings.Contains(fmt.Sprint(string(stored), b.events), "hunter2") {
		t.Errorf("the secret was stored or logged: %v", err)
	}

	b.Queue = b.open(b.Dir)
	b.Load()
	b.wantPending("asked/a")
	if got := b.write("asked/b"); got.ID != rejected {
		t.Errorf("the rejection has become %+v", got)
	}
	if _, err := b.Get(call.Request.ID); err == nil {
		t.Error("a call can be approved that nobody can see whole")
	}
}

func TestVersionOneKeepsLoading(t *testing.T) {
	q := &Queue{Dir: "../state/testdata/v1/sandboxes/rj7zzd5gm2"}
	q.Load()
	golden.Whole(t, q.file(), q.list)
}
