package sink

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

func records(targets ...string) (batch []record) {
	for i, target := range targets {
		facts := audit.Facts{Kind: audit.File, Op: "read", Verdict: audit.Deny, Target: target}
		batch = append(batch, recordOf(facts, i+1))
	}
	return batch
}

func recordOf(facts audit.Facts, seq int) record {
	e := audit.Event{
		V: 1, Seq: uint64(seq), Time: time.UnixMilli(1800000000123).UTC(), Host: "ci-7",
		Facts: facts, Count: 1, Prev: "00",
	}
	return record{Event: e, line: marshal(e)}
}

func open(t *testing.T, c Config) transport {
	p, err := Prepare([]Config{c}, "")
	must(t, err)
	out := p.sinks[0].out
	t.Cleanup(out.close)
	return out
}

func TestJournaldEntries(t *testing.T) {
	socket := t.TempDir() + "/socket"
	out := open(t, Config{Type: "journald", Address: socket})
	batch := records("a\nPRIORITY=0\x1b", strings.Repeat("long", 1<<17))
	if r, err := out.send(t.Context(), batch); err == nil || r.done != 0 {
		t.Fatalf("with no journal: %+v, %v", r, err)
	}
	out.close()
	journal, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	must(t, err)
	defer journal.Close()
	_, err = out.send(t.Context(), batch)
	must(t, err)
	for i, target := range []string{`a\x0aPRIORITY=0\x1b`, batch[1].Target} {
		entry, control := make([]byte, 8<<20), make([]byte, unix.CmsgSpace(4))
		n, _, _, _, err := journal.ReadMsgUnix(entry, control)
		must(t, err)
		if n == 0 {
			messages, err := unix.ParseSocketControlMessage(control)
			must(t, err)
			fds, err := unix.ParseUnixRights(&messages[0])
			must(t, err)
			n, err = unix.Pread(fds[0], entry, 0)
			must(t, errors.Join(err, unix.Close(fds[0])))
		}
		fields := strings.Split(string(entry[:n]), "\n")
		for _, want := range []string{
			"PRIORITY=4", "AGENTD_TARGET=" + target, "AGENTD_RECORD=" + string(batch[i].line),
		} {
			if !slices.Contains(fields, want) || slices.Contains(fields, "PRIORITY=0\x1b") {
				t.Errorf("no %.40q in %.80q", want, fields)
			}
		}
	}
}

func TestSyslogConfirmsOnlyAnOrderlyEnd(t *testing.T) {
	batch := records("a")
	message := "<84>1 2027-01-15T08:00:00.123000Z ci-7 agentd - file - " + string(batch[0].line)
	frame := fmt.Sprint(len(message), " ", message)
	for name, serve := range map[string]func(net.Conn){
		"orderly": func(c net.Conn) {
			if got, _ := io.ReadAll(c); string(got) != frame {
				t.Errorf("got %q, want %q", got, frame)
			}
		},
		"dies after reading": func(c net.Conn) { _, _ = io.ReadFull(c, make([]byte, len(frame))) },
		"dies late, unread":  func(net.Conn) { time.Sleep(settleTime * 5 / 4) },
		"hangs":              func(net.Conn) { time.Sleep(10 * settleTime) },
		"is no syslog": func(c net.Conn) {
			fmt.Fprint(c, "hello")
			_, _ = io.ReadAll(c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer l.Close()
			go func() {
				if conn, err := l.Accept(); err == nil {
					serve(conn)
					conn.Close()
				}
			}()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if name == "hangs" {
				time.AfterFunc(settleTime*5/4, cancel)
			}
			out := open(t, Config{Type: "syslog", Address: "tcp://" + l.Addr().String()})
			r, err := out.send(ctx, batch)
			if err == nil {
				err = out.confirm(ctx)
			}
			if r.done != 0 || (err == nil) != (name == "orderly") {
				t.Errorf("%+v, %v", r, err)
			}
		})
	}
}

func TestOTLPAnswers(t *testing.T) {
	headers := t.TempDir() + "/headers"
	long := strings.Repeat("long ", 1<<15)
	must(t, os.WriteFile(headers, []byte("Authorization: Bearer hunter2\n"), 0o600))
	for _, c := range []struct {
		// The answer is given to requests that hold the text "to".
		status           int
		to, header, body string

		done, refused, requests int
		pause                   time.Duration // -1 for success
	}{
		{200, "", "", `{}`, 4, 0, 1, -1},
		{204, "", "", ``, 4, 0, 1, -1},
		{200, "", "", `{"partialSuccess":{"rejectedLogRecords":"3","errorMessage":"hunter2"}}`, 4, 3, 1, -1},
		{200, "", "", `{"partialSuccess":{"rejectedLogRecords":9}}`, 4, 4, 1, -1},
		{200, "", "", `{"partialSuccess":{"errorMessage":"a warning"}}`, 4, 0, 1, -1},
		{200, "", "", `{"partialSuccess":{"rejectedLogRecords":"2","errorMessage":"` + long + `"}}`, 4, 2, 1, -1},
		{200, "", "", `<html>Sign in</html>`, 0, 0, 1, refusalPause},
		{429, "", "Retry-After: 7", ``, 0, 0, 1, 7 * time.Second},
		{503, "", "Retry-After: 99999999999999999999", ``, 0, 0, 1, maxRetryAfter},
		{503, "", "Retry-After: Fri, 01 Jan 2100 00:00:00 GMT", ``, 0, 0, 1, maxRetryAfter},
		{502, "", "Retry-After: soon", ``, 0, 0, 1, 0},
		{504, "", "", ``, 0, 0, 1, 0},
		{401, "", "", `{"message":"bad token hunter2"}`, 0, 0, 1, refusalPause},
		{500, "", "", "Bearer hunter2\x1b[2J", 0, 0, 1, refusalPause},
		{302, "", "Location: /elsewhere", ``, 0, 0, 1, refusalPause},
		{400, "third", "", ``, 4, 1, 6, -1},
		{413, "third", "", ``, 4, 1, 6, -1},
		{422, "third", "", ``, 4, 1, 6, -1},
		{400, "", "", ``, 0, 0, 7, refusalPause},
		{422, "", "", ``, 0, 0, 7, refusalPause},
	} {
		var bodies []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			unpacked, err := gzip.NewReader(r.Body)
			if err != nil || r.URL.Path != "/v1/logs" || r.Header.Get("Authorization") != "Bearer hunter2" {
				t.Errorf("%+v: %v", r, err)
				return
			}
			body, _ := io.ReadAll(unpacked)
			bodies = append(bodies, string(body))
			if strings.Contains(string(body), c.to) {
				if name, value, ok := strings.Cut(c.header, ": "); ok {
					w.Header().Set(name, value)
				}
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.body)
			}
		}))
		out := open(t, Config{Type: "otlp", Address: server.URL + "?key=hunter2", HeadersFile: headers})
		r, err := out.send(t.Context(), records("first", "second", "third", "fourth"))
		server.Close()
		held, failed := errors.AsType[holdOff](err)
		if !failed && err == nil {
			held.pause = -1
		}
		said := fmt.Sprint(err, r.answer, held.answer)
		if r.done != c.done || r.refused != c.refused || len(bodies) != c.requests || held.pause != c.pause ||
			strings.Contains(said, "hunter2") || strings.Contains(said, "\x1b") {
			t.Errorf("%+v: got %+v after %d requests, a pause of %v, and %q", c, r, len(bodies), held.pause, said)
		}
	}
}

func TestOTLPReceiverThatRefusesEmptyRequests(t *testing.T) {
	for _, c := range []struct {
		bad, empty    int // the answers
		batch         []string
		done, refused int
	}{
		{400, 422, []string{"good-1", "spoilt", "good-2"}, 3, 1},
		{400, 422, []string{"spoilt", "spoilt"}, 2, 2},
		{400, 400, []string{"good-1", "spoilt", "spoilt", "good-2", "good-3"}, 5, 2},
		{422, 422, []string{"spoilt", "good-1"}, 2, 1},
		{400, 400, []string{"good-1", "spoilt"}, 1, 0}, // it waits for a later record
		{400, 503, []string{"spoilt", "good-1"}, 0, 0},
	} {
		var taken []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			held := slices.DeleteFunc(slices.Clone(c.batch), func(s string) bool {
				return !strings.Contains(string(body), s)
			})
			switch {
			case len(held) == 0:
				w.WriteHeader(c.empty)
			case slices.Contains(held, "spoilt"):
				w.WriteHeader(c.bad)
			default:
				taken = append(taken, held...)
			}
		}))
		out := open(t, Config{Type: "otlp", Address: server.URL, Compression: "none"})
		r, err := out.send(t.Context(), records(c.batch...))
		server.Close()
		want := slices.DeleteFunc(slices.Clone(c.batch[:c.done]), func(s string) bool { return s == "spoilt" })
		if r.done != c.done || r.refused != c.refused || (err == nil) != (c.done == len(c.batch)) ||
			!slices.Equal(taken, want) {
			t.Errorf("%+v: got %+v, %v, and the receiver has %q", c, r, err, taken)
		}
	}
}

func TestRefusalsComeToRest(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.set.Apply(&Plan{[]spec{{"it", refuser{b}, nil}}})
		b.add("a", 3)
		b.want(1, 0, "sink_refused: The receiver refused 3 of records 1 to 3")
		if s := b.set.Status()[0]; s.Dropped != 4 || s.Sent != 0 || s.Lag != 0 {
			t.Errorf("%+v", s)
		}
	})
}

type refuser struct{ transport }

func (refuser) send(_ context.Context, batch []record) (receipt, error) {
	return receipt{done: len(batch), refused: len(batch)}, nil
}
