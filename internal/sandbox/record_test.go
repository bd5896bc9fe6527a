package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/agentd/agentd/policy"
)

// This record is of format 1. Upgrades meet such records, so it must never be edited to fit the code.
const formatOne = "aoe7bzfhyj"

func formatOneText(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile("testdata/sandboxes/" + formatOne + "/record.json")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestFormatOneKeepsLoading(t *testing.T) {
	r, err := (&state{dir: "testdata"}).load(formatOne)
	if err != nil {
		t.Fatal(err)
	}
	if r.Name != "build" || r.User.UID != 1500 || r.Main.Started != 577385 || !r.Limiters[0].V1 || !r.Plan.Hidden ||
		r.Rules.Limits != (policy.Limits{Memory: 64 << 20, Time: 30 * time.Minute}) {
		t.Errorf("got %+v", r)
	}
	p, err := policy.Compile(r.Rules)
	if err != nil {
		t.Fatal(err)
	}
	if !p.File(policy.Write, "/home/dev/project/a").Allowed || p.File(policy.Read, "/home/dev/project/customers/a").Allowed ||
		!p.Lookup("api.example.com").Allowed || p.Lookup("example.com").Allowed || p.Syscall("uname").Allowed {
		t.Error("the policy decides differently")
	}
	strict := json.NewDecoder(bytes.NewReader(formatOneText(t)))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(record)); err != nil {
		t.Errorf("a field is no longer read: %v", err)
	}
}

func TestUnreadableRecords(t *testing.T) {
	text := formatOneText(t)
	for name, row := range map[string]struct {
		text  []byte
		newer bool
	}{
		"newer":              {bytes.Replace(text, []byte(`"format": 1`), []byte(`"format": 999`), 1), true},
		"newer, and retyped": {[]byte(`{"owner": "dev", "format": 999}`), true},
		"cut short":          {text[:len(text)/2], false},
		"without a policy":   {[]byte(`{"format": 1, "id": "` + formatOne + `"}`), false},
	} {
		s := &state{dir: t.TempDir()}
		dir := s.sandbox(formatOne)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "record.json"), row.text, 0o600)); err != nil {
			t.Fatal(err)
		}
		if _, err := s.load(formatOne); err == nil || errors.Is(err, errNewerFormat) != row.newer {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
