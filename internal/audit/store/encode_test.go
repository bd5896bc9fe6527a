package store

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// change gives a value, or each field of a struct in turn, another value, and calls changed after each.
func change(v reflect.Value, text string, changed func()) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.UnixMicro(18e14 + 100*int64(len(text))).UTC()))
	case v.Type() == reflect.TypeFor[audit.Labels]():
		v.Set(reflect.ValueOf(hostileLabels(text)))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			change(field, text, changed)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		change(v.Index(0), text, changed)
		v.SetZero()
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(7)
	default:
		v.SetUint(7)
	}
	changed()
}

// A field that is added to Event, and not to shared, fails this.
func FuzzEncodingAgreesWithJSON(f *testing.F) {
	f.Add("/plain")
	f.Add(`","host":"x","target":"`)
	f.Add("\"\\\b\f\n\r\t\x00\x1f\x7f<&>é\u2028\u2029\ufffd\xff\xe2\x80")
	f.Fuzz(func(t *testing.T, text string) {
		var c encoder
		var e audit.Event
		change(reflect.ValueOf(&e).Elem(), text, func() {
			var want, got bytes.Buffer
			for range 3 { // afresh, as the text to share, and from that
				must(t, audit.NewEncoder(&want).Encode(e))
				must(t, c.encode(&got, &e))
			}
			if got.String() != want.String() {
				t.Errorf("got\n%swant\n%s", &got, &want)
			}
		})
	})
}
