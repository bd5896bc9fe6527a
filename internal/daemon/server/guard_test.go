package server

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/linux/proc"
)

const rootUID, ownerUID, otherUID = 0, 1000, 1001

// oneOwner has the sandboxes "live" and "ended" and the request "asked", all of ownerUID.
type oneOwner struct{}

func (oneOwner) find(c api.Caller, key, want string) (*sandbox.Sandbox, error) {
	is := func(uid uint32) bool { return c == api.NewCaller(os.Getpid(), uid, uid) }
	if key != want || !is(ownerUID) && !is(rootUID) {
		return nil, api.NotFound.Errorf("no %s", key)
	}
	return new(sandbox.Sandbox), nil
}

func (o oneOwner) Find(c api.Caller, key string) (*sandbox.Sandbox, error) {
	return o.find(c, key, "live")
}

func (o oneOwner) FindRequest(c api.Caller, id string) (*sandbox.Sandbox, error) {
	return o.find(c, id, "asked")
}

func (o oneOwner) FindChanges(c api.Caller, key string) (api.Changes, error) {
	_, err := o.Find(c, key)
	return api.Changes{}, err
}

func (o oneOwner) Ended(c api.Caller, id string) (api.Summary, bool) {
	_, err := o.find(c, id, "ended")
	return api.Summary{}, err == nil
}

// peerAs returns this process as a peer with another uid.
func peerAs(t *testing.T, uid uint32) *peer {
	t.Helper()
	process, err := proc.Pin(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { process.Close() })
	return &peer{cred: unix.Ucred{Pid: int32(os.Getpid()), Uid: uid, Gid: uid}, process: process}
}

func outside(int) (bool, error) { return false, nil }

// served is the status of a call that has got past the guard.
const served = http.StatusAccepted

// guarded returns the real routes behind the real guard, with handlers that do nothing.
func guarded(q *quotas, confined func(int) (bool, error)) *http.ServeMux {
	routes := new(Server).routes()
	for i := range routes {
		routes[i].handle = func(c *call) error {
			c.w.WriteHeader(served)
			return nil
		}
	}
	return guard{oneOwner{}, q, confined}.mux(routes)
}

func rated(perSecond int) *quotas {
	q := newQuotas()
	q.SetRate(perSecond)
	return q
}

// send makes a call, such as "GET /v1/host", and returns the pattern that it matched and its status.
func send(h http.Handler, from *peer, line, body string) (pattern string, status int) {
	method, target, _ := strings.Cut(line, " ")
	ctx := context.WithValue(context.Background(), connKey{}, from)
	r := httptest.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return r.Pattern, w.Code
}

// answers are the statuses that each user gets outside a sandbox.
type answers struct{ root, owner, other int }

var (
	forAll   = answers{served, served, served}
	forRoot  = answers{served, http.StatusForbidden, http.StatusForbidden}
	forOwner = answers{served, served, http.StatusNotFound}
	forNone  = answers{http.StatusNotFound, http.StatusNotFound, http.StatusNotFound}
	// The guard itself answers with the summary of a sandbox that has ended.
	lastSummary = answers{http.StatusOK, http.StatusOK, http.StatusNotFound}
)

var authorities = map[string]answers{
	"GET /v1/host":                       forAll,
	"GET /v1/door":                       forAll,
	"GET /v1/organisation":               forAll,
	"GET /v1/users/dev":                  forRoot,
	"GET /v1/events":                     forAll,
	"GET /v1/audit/verify":               forAll,
	"GET /v1/explanation":                forAll,
	"GET /v1/sandboxes":                  forAll,
	"POST /v1/sandboxes":                 forAll,
	"POST /v1/containers":                forAll,
	"GET /v1/sandboxes/live":             forOwner,
	"POST /v1/sandboxes/live/processes":  forOwner,
	"POST /v1/sandboxes/live/listener":   forOwner,
	"POST /v1/sandboxes/live/reload":     forOwner,
	"POST /v1/sandboxes/live/grant":      forOwner,
	"POST /v1/sandboxes/live/pause":      forOwner,
	"POST /v1/sandboxes/live/resume":     forOwner,
	"POST /v1/sandboxes/live/kill":       forOwner,
	"GET /v1/sandboxes/live/requests":    forOwner,
	"GET /v1/sandboxes/live/summary":     forOwner,
	"GET /v1/sandboxes/ended":            forNone,
	"POST /v1/sandboxes/ended/processes": forNone,
	"POST /v1/sandboxes/ended/kill":      lastSummary,
	"GET /v1/sandboxes/ended/summary":    lastSummary,
	"POST /v1/sandboxes/unknown/kill":    forNone,
	"GET /v1/requests":                   forAll,
	"POST /v1/requests/asked/approve":    forOwner,
	"POST /v1/requests/asked/reject":     forOwner,
	"POST /v1/requests/unknown/approve":  forNone,
	"POST /v1/caches/clean":              forAll,
	"GET /v1/changes":                    forAll,
	"GET /v1/changes/live":               forOwner,
	"GET /v1/changes/live/marks":         forOwner,
	"DELETE /v1/changes/live":            forOwner,
	"GET /v2/unknown":                    forAll,
}

func TestWhoMayCallEachRoute(t *testing.T) {
	mux := guarded(rated(1000), outside)
	tried := map[string]bool{}
	for line, want := range authorities {
		status := func(uid uint32) int {
			pattern, status := send(mux, peerAs(t, uid), line, "")
			tried[pattern] = true
			return status
		}
		if got := (answers{status(rootUID), status(ownerUID), status(otherUID)}); got != want {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
	for _, r := range new(Server).routes() {
		if !tried[r.pattern] {
			t.Errorf("add %s to the authorities of this test", r.pattern)
		}
	}
}

func TestNoRouteAnswersASandboxOrNobody(t *testing.T) {
	inside := func(int) (bool, error) { return true, nil }
	unreadable := func(int) (bool, error) { return false, errors.New("no such process") }
	for name, test := range map[string]struct {
		confined func(int) (bool, error)
		from     *peer
	}{
		"the owner, inside":       {inside, peerAs(t, ownerUID)},
		"root, inside":            {inside, peerAs(t, rootUID)},
		"root, in no known place": {unreadable, peerAs(t, rootUID)},
		"nobody":                  {outside, &peer{}},
	} {
		mux := guarded(rated(1000), test.confined)
		for line := range authorities {
			if _, status := send(mux, test.from, line, ""); status != http.StatusForbidden {
				t.Errorf("%s: %s gives %d", name, line, status)
			}
		}
	}
}

func TestAConnectionLosesItsAuthorityWhenConfined(t *testing.T) {
	confined := false
	mux := guarded(rated(1000), func(int) (bool, error) { return confined, nil })
	from := peerAs(t, ownerUID)
	for _, want := range []int{served, http.StatusForbidden} {
		if _, status := send(mux, from, "POST /v1/sandboxes/live/grant", ""); status != want {
			t.Errorf("confined: %v, got %d, want %d", confined, status, want)
		}
		confined = true
	}
}

func TestASandboxsOwnSocketHasNoControlRoute(t *testing.T) {
	mux := insideMux()
	for line := range authorities {
		method, target, _ := strings.Cut(line, " ")
		_, pattern := mux.Handler(httptest.NewRequest(method, target, nil))
		if pattern != "/" && pattern != "GET /v1/explanation" {
			t.Errorf("%s is served by %s", line, pattern)
		}
	}
}

func TestAPIDIsTakenOnlyFromThisNamespace(t *testing.T) {
	h := handler(func(c *call) error {
		c.caller = api.NewCaller(int(c.peer().cred.Pid), ownerUID, ownerUID)
		_, err := c.hostPID(1)
		return err
	})
	for from, want := range map[*peer]int{peerAs(t, ownerUID): http.StatusOK, {}: http.StatusForbidden} {
		if _, status := send(h, from, "POST /", ""); status != want {
			t.Errorf("pid %d: got %d, want %d", from.cred.Pid, status, want)
		}
	}
}
