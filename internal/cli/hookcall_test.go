package cli

import (
	"encoding/json"
	"io"
	"runtime"
	"strings"
	"testing"
)

func TestHookReadsAHugeCallInLittleMemory(t *testing.T) {
	chunk := strings.Repeat(`\"},\\`, 1<<17)
	parts := []io.Reader{strings.NewReader(`{"tool_response":{"hook_event_name":"inner","stdout":["`)}
	for range 40 {
		parts = append(parts, strings.NewReader(chunk))
	}
	parts = append(parts, strings.NewReader(`"]}, "hook_event_name" : "PostToolUse"}`))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	call, err := readHookCall(io.MultiReader(parts...))
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err != nil || call.Event != "PostToolUse" || used > 4<<20 {
		t.Errorf("got %+v, %v with %d bytes", call, err, used)
	}
}

func FuzzHookCallAgreesWithJSON(f *testing.F) {
	for _, text := range []string{
		`{}`, `[]`, `x`, `{"a":[1,{"b":"}"}],"hook_event_name":"A b"}`,
		` {"hook\u005fevent_name":"\\"}`, `{"hook_event_name":1}`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, _ := readHookCall(strings.NewReader(text))
		var want hookCall
		if json.Unmarshal([]byte(text), &want) == nil && len(text) < maxMember && got.Event != want.Event {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
