package server

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
)

func TestEachUserHasARateOfTheirOwn(t *testing.T) {
	q := rated(1)
	mux := guarded(q, outside)
	const tries = 10 * burstSeconds
	refused := func(uid uint32) (count int) {
		from := peerAs(t, uid)
		for range tries {
			if _, status := send(mux, from, "GET /v1/host", ""); status == http.StatusTooManyRequests {
				count++
			}
		}
		return count
	}
	for _, uid := range []uint32{ownerUID, otherUID} {
		if count := refused(uid); count == 0 || count > tries-burstSeconds {
			t.Errorf("uid %d was refused %d of %d calls", uid, count, tries)
		}
	}
	if count := refused(rootUID); count > 0 {
		t.Errorf("root was refused %d calls", count)
	}
	q.SetRate(1e9)
	if count := refused(ownerUID); count > 1 {
		t.Errorf("%d calls were refused after the rate was raised", count)
	}
}

func TestASandboxCannotUseUpItsOwnersRate(t *testing.T) {
	q, from := rated(1), peerAs(t, ownerUID)
	inside := guarded(q, func(int) (bool, error) { return true, nil })
	for range 10 * burstSeconds {
		send(inside, from, "GET /v1/host", "")
	}
	if _, status := send(guarded(q, outside), from, "POST /v1/sandboxes/live/kill", ""); status != served {
		t.Errorf("the owner got %d", status)
	}
}

func TestConnectionsAreLimitedButForRoot(t *testing.T) {
	q := newQuotas()
	for i := range maxConnections {
		if !q.connect(ownerUID) || !q.connect(rootUID) {
			t.Fatalf("connection %d was refused", i)
		}
	}
	if q.connect(ownerUID) || !q.connect(otherUID) || !q.connect(rootUID) {
		t.Error("the limit must hold for the user who reached it, and for nobody else")
	}
	q.disconnect(ownerUID)
	if !q.connect(ownerUID) {
		t.Error("a closed connection still counts")
	}
}

func TestAConnectionCountsUntilItsFirstClose(t *testing.T) {
	address := &net.UnixAddr{Net: "unix", Name: filepath.Join(t.TempDir(), "s")}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	q := newQuotas()
	accept := func() net.Conn {
		client, err := net.DialUnix("unix", nil, address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { client.Close() })
		conn, err := peerListener{listener, q}.Accept()
		if err != nil {
			t.Fatal(err)
		}
		return conn
	}
	first, second := accept(), accept()
	first.Close()
	first.Close()
	if q.Idle() != 0 {
		t.Error("the server is idle with a connection open")
	}
	second.Close()
	if q.Idle() == 0 {
		t.Error("the server is busy with no connection")
	}
}

func TestWorkBeyondTheLimitWaits(t *testing.T) {
	q := newQuotas()
	start := func(uid uint32) (done func()) {
		done, err := q.startWork(t.Context(), uid)
		if err != nil {
			t.Fatal(err)
		}
		return done
	}
	for range maxWork - 1 {
		start(ownerUID)
	}
	done := start(ownerUID)
	withdrawn, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := q.startWork(withdrawn, ownerUID); !api.BadRequest.Is(err) {
		t.Errorf("beyond the limit: %v", err)
	}
	start(otherUID)
	done()
	start(ownerUID)
}

func TestBodiesAreBoundedAndStrict(t *testing.T) {
	h := withBody(newQuotas(), func(*call, api.Term) error { return nil })
	for body, want := range map[string]int{
		`{"for_seconds": 1}`:               http.StatusOK,
		`{"for_minutes": 1}`:               http.StatusBadRequest,
		`{} {}`:                            http.StatusBadRequest,
		``:                                 http.StatusBadRequest,
		`"` + strings.Repeat("a", maxBody): http.StatusTooManyRequests,
	} {
		if _, status := send(h, nil, "POST /", body); status != want {
			t.Errorf("%.30s: got %d, want %d", body, status, want)
		}
	}
}
