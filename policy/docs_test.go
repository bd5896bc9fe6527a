package policy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestDocumentedExamplesLoad(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	must(t, err)
	top, err := filepath.Glob("../*.md")
	must(t, err)
	fence, examples := regexp.MustCompile("(?s)```yaml\n(.*?)```"), 0
	for _, page := range append(pages, top...) {
		text, err := os.ReadFile(page)
		must(t, err)
		for _, m := range fence.FindAllStringSubmatch(string(text), -1) {
			if !strings.Contains(m[1], "version: 1") {
				continue
			}
			examples++
			if _, _, err := load(request(m[1]), nil, nowhere); err != nil {
				t.Errorf("%s: %v, in:\n%s", page, err, m[1])
			}
		}
	}
	if examples == 0 {
		t.Error("found no example")
	}
}

func TestPlacesAndProfilesAreDocumented(t *testing.T) {
	text, err := os.ReadFile("../docs/policy.md")
	must(t, err)
	for _, name := range append(Profiles(), placeNames...) {
		if !strings.Contains(string(text), "| `"+name+"` |") {
			t.Errorf("docs/policy.md has no row for %s", name)
		}
	}
}
