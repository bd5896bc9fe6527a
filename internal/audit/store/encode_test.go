package store

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// fill sets every field, so that one added to Event cannot be left out of the log.
func fill(t *testing.T, v reflect.Value, text string, at time.Time) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(at))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(t, field, text, at)
		}
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		v.SetBool(text != "")
	case v.CanInt():
		v.SetInt(int64(len(text)))
	case v.CanUint():
		v.SetUint(uint64(len(text)))
	default:
		t.Fatalf("the encoder knows no %s", v.Type())
	}
}

func FuzzCodingAgreesWithJSON(f *testing.F) {
	f.Add("", uint32(0))
	f.Add("/plain", uint32(120_000))
	f.Add("\"\\\b\f\n\r\t\x00\x1f\x7f<&>é\u2028\u2029\ufffd\xff\xe2\x80", uint32(1_000_001))
	var coder encoder
	f.Fuzz(func(t *testing.T, text string, micros uint32) {
		var e audit.Event
		fill(t, reflect.ValueOf(&e).Elem(), text, time.UnixMicro(18e14+int64(micros)).UTC())
		e.Prev = digest(nil)
		var want bytes.Buffer
		out := json.NewEncoder(&want)
		out.SetEscapeHTML(false)
		must(t, out.Encode(e))
		if got := string(coder.append(nil, &e, []byte(e.Prev))) + "\n"; got != want.String() {
			t.Errorf("got  %swant %s", got, &want)
		}
		var slow, quick audit.Event
		must(t, json.Unmarshal(want.Bytes(), &slow))
		if rest, ok := audit.Decode(want.String(), &quick); !ok || rest != "\n" || !reflect.DeepEqual(quick, slow) {
			t.Errorf("%s was decoded as %+v (%t)", &want, quick, ok)
		}
	})
}

// The quick decoder may give up on anything, but what it takes it must read as encoding/json does.
func FuzzDecode(f *testing.F) {
	f.Add(`{"v":1,"seq":2,"time":"2027-01-05T10:00:00.1Z","host":"h","sandbox":{"id":"a","name":"b","uid":3},"kind":"file","op":"read","verdict":"deny",` +
		`"target":"/\u00e9\n","detail":"d","rule":"r","reason":"é","quiet":true,"layer":"l","process":{"pid":4,"ppid":5,"uid":6,"exe":"/e"},"count":7,"prev":""}`)
	f.Fuzz(func(t *testing.T, text string) {
		var quick, slow audit.Event
		rest, ok := audit.Decode(text, &quick)
		if !ok {
			return
		}
		must(t, json.Unmarshal([]byte(text[:len(text)-len(rest)]), &slow))
		if quick.Time.Equal(slow.Time) {
			quick.Time = slow.Time // each has a zone of its own
		}
		if !reflect.DeepEqual(quick, slow) {
			t.Errorf("got %+v, want %+v", quick, slow)
		}
	})
}
