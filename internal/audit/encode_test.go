package audit

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"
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
		var e Event
		fill(t, reflect.ValueOf(&e).Elem(), text, time.UnixMicro(18e14+int64(micros)).UTC())
		e.Prev = digest(nil)
		var want bytes.Buffer
		out := json.NewEncoder(&want)
		out.SetEscapeHTML(false)
		must(t, out.Encode(e))
		if got := string(coder.append(nil, &e, []byte(e.Prev))) + "\n"; got != want.String() {
			t.Errorf("got  %swant %s", got, &want)
		}
		var slow, quick Event
		must(t, json.Unmarshal(want.Bytes(), &slow))
		if rest, ok := Decode(want.String(), &quick); !ok || rest != "\n" || quick != slow {
			t.Errorf("%s was decoded as %+v (%t)", &want, quick, ok)
		}
	})
}
