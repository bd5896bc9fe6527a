//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

// tape is a connection that plays some bytes and records the rest.
type tape struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.in.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.out.Write(p) }

// clientHello returns the record with which crypto/tls begins.
func clientHello(name string) []byte {
	conn := &tape{in: &bytes.Reader{}}
	_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() // nobody answers
	return conn.out.Bytes()[:5+binary.BigEndian.Uint16(conn.out.Bytes()[3:])]
}

// nameLast moves the server name behind the key shares, as browsers may.
func nameLast(hello []byte) []byte {
	at := 5 + 4 + 2 + 32
	at += 1 + int(hello[at])
	at += 2 + int(binary.BigEndian.Uint16(hello[at:]))
	at += 1 + int(hello[at]) + 2
	end := at + 4 + int(binary.BigEndian.Uint16(hello[at+2:]))
	return slices.Concat(hello[:at], hello[end:], hello[at:end])
}

// inRecords spreads a hello over records of one size.
func inRecords(hello []byte, size int) (records []byte) {
	for part := range slices.Chunk(hello[5:], size) {
		records = append(binary.BigEndian.AppendUint16(append(records, hello[:3]...), uint16(len(part))), part...)
	}
	return records
}

// namesIn returns the site that Go's servers take a stream to ask for: none, or one that may be "".
func namesIn(stream []byte) (names []string) {
	_ = tls.Server(&tape{in: bytes.NewReader(stream)},
		&tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			names = append(names, h.ServerName)
			return nil, errors.New("that is all")
		}}).Handshake()
	if r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(stream))); err == nil {
		names = append(names, r.Host)
	}
	return names
}

var (
	// What wirePolicy allows on ports 80 and 443, or through a proxy.
	wireSite   = regexp.MustCompile(`(?i)^(ok\.test|wire-[\d.]+\.test|([\w-]+\.)+wild\.test)\.?(:\d{0,4})?$`)
	wireOthers = regexp.MustCompile(
		`(?i)^(ssh\.test\.?|192\.0\.2\.\d+|\[[\da-f:]+\]):\d+$|^(ok\.test|.*\.wild\.test)\.?:\d+$`)
	// The check may refuse what is odd, but not a request as plain as this.
	plainRequest = regexp.MustCompile(`^[A-Z]{1,6} /[!-~]* HTTP/1\.[01]\r\n([\w-]+: [ -~]*\r\n)+\r\n`)
)

// judgeByOracles sends a stream to port 443, and holds the outcome against crypto/tls and net/http.
func judgeByOracles(w *wire, data []byte, first, piece int) {
	w.c.Helper()
	got, passed := w.send(streamPlan{Port: 443, Data: data, First: first, Piece: piece})
	listed := func(name string) bool {
		return wireSite.MatchString(name) &&
			!strings.HasPrefix(strings.ToLower(name), "up.wild.test") && len(name) < 200
	}
	for _, name := range namesIn(got) {
		if !listed(name) && !wireOthers.MatchString(name) &&
			!strings.HasSuffix(strings.ToLower(strings.TrimSuffix(name, ".")), ".wild.test") ||
			strings.EqualFold(strings.TrimSuffix(name, "."), "up.wild.test") {
			w.c.Errorf("the server was asked for %q by %q", name, data)
		}
	}
	names := namesIn(data)
	plain := plainRequest.Match(data) || len(names) == 1 && data[0] == 22 && data[1] == 3 && data[9] == 3 &&
		!strings.Contains(names[0], ":") && oneName(data, names[0])
	if len(names) == 1 && listed(names[0]) && plain && (!passed || !bytes.Equal(got, data)) {
		w.c.Errorf("%q was refused in %q", names[0], data)
	}
}

// oneName reports whether a hello in one record has a list of server names with only this one.
func oneName(hello []byte, name string) bool {
	list := binary.BigEndian.AppendUint16(append(binary.BigEndian.AppendUint16(nil, uint16(len(name)+3)), 0),
		uint16(len(name)))
	return int(binary.BigEndian.Uint16(hello[3:])) == len(hello)-5 && bytes.Contains(hello, append(list, name...))
}

func streamSeeds() (seeds [][]byte) {
	for _, name := range []string{"ok.test", "no.test", "a.wild.test", "up.wild.test"} {
		hello := clientHello(name)
		seeds = append(seeds, hello, nameLast(hello), inRecords(hello, 50),
			request("GET /a?b", "Accept: */*", "Host: "+name, "Referer: no.test"),
			request("GET http://"+name+"/", "Host: ok.test"), request("CONNECT "+name+":443", "Host: "+name+":443"))
	}
	return seeds
}

func FuzzNames(f *testing.F) {
	for _, seed := range streamSeeds() {
		f.Add(seed, uint16(0), uint8(0))
	}
	w := newWire(harness.New(f), "127.0.6.5")
	f.Fuzz(func(t *testing.T, data []byte, first uint16, piece uint8) {
		w.reportTo(t)
		judgeByOracles(w, data, int(first), int(piece))
	})
}

// The fuzzer cannot see the kernel's coverage, so this aims its changes at the bytes that matter.
func TestNamesAgainstOracles(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	w := newWire(harness.New(t), "127.0.6.6")
	seeds, random := streamSeeds(), rand.New(rand.NewPCG(6, 0))
	words := []string{
		"\r\n", "\n", "\r", " ", "\t", ":", ".", "\x00", "\x01", "/", "@", "#", "no.test", "ok.test", "Host: ",
		"Host: no.test\r\n", "http://",
	}
	for range harness.Scale(2000, 100) {
		data := slices.Clone(seeds[random.IntN(len(seeds))])
		for range 1 + random.IntN(2) {
			at := random.IntN(min(len(data), 160))
			if name := bytes.Index(data, []byte(".test")); name >= 0 && random.IntN(2) == 0 {
				at = min(max(0, name-16+random.IntN(24)), len(data)-1)
			}
			switch word := []byte(words[random.IntN(len(words))]); random.IntN(4) {
			case 0:
				data[at] += byte(random.IntN(5) - 2)
			case 1:
				copy(data[at:], word)
			case 2:
				data = slices.Insert(data, at, word...)
			case 3:
				data = slices.Delete(data, at, at+1)
			}
		}
		judgeByOracles(w, data, random.IntN(len(data)), random.IntN(2)*(20+random.IntN(200)))
	}
}
