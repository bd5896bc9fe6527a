package policy

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestUnknownKindDoesNotCompile(t *testing.T) {
	for _, auditOnly := range []bool{false, true} {
		r := &Rules{Sources: []Source{{Name: "p.yaml"}}, List: []Rule{{Kind: "files.seal", Pattern: "/a"}},
			AuditOnly: auditOnly}
		if _, err := Compile(r); err == nil || !strings.Contains(err.Error(), `"files.seal"`) {
			t.Errorf("got %v", err)
		}
	}
}

func TestLackingTerms(t *testing.T) {
	old := slices.DeleteFunc(KnownTerms(), func(term string) bool {
		return slices.Contains([]string{"kind=files.ask", "rules.until", "tools.ask"}, term)
	})
	r := &Rules{List: []Rule{{Kind: FilesDeny}}, Tools: map[string]Tool{"deploy": {}}}
	if got := old.Lacking(r); len(got) > 0 {
		t.Errorf("rules that need nothing new lack %q", got)
	}
	r.List = append(r.List, Rule{Kind: FilesAsk, Until: time.Now()})
	r.Tools["deploy"] = Tool{Ask: true}
	if got := old.Lacking(r); !slices.Equal(got, Terms{"kind=files.ask", "rules.until", "tools.ask"}) {
		t.Errorf("got %q", got)
	}
	if got := KnownTerms().Lacking(r); len(got) > 0 {
		t.Errorf("this version lacks %q", got)
	}
	got := Terms(nil).Lacking(&Rules{List: []Rule{{Kind: "files.seal"}}})
	if !slices.Equal(got, Terms{"kind=files.seal"}) {
		t.Errorf("the first version lacks %q", got)
	}
}

// A field that is always written would keep the rules of every older sandbox from being changed.
func TestVersionOneNeedsNoNewTerm(t *testing.T) {
	name, err := filepath.Abs(versionOne)
	must(t, err)
	r := &Spec{Policy: name}
	must(t, r.ReadFiles())
	if got := Terms(nil).Lacking(mustLoad(t, r, nowhere).Rules); len(got) > 0 {
		t.Errorf("it needs %q", got)
	}
	for _, term := range strings.Fields(firstTerms) {
		if !slices.Contains(KnownTerms(), term) {
			t.Errorf("%s is no longer known", term)
		}
	}
}
