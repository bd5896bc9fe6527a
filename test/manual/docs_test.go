package manual

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// anchors returns those that GitHub gives to a page's headings.
func anchors(text string) (found []string) {
	dropped := regexp.MustCompile(`[^\pL\pN _-]`)
	for line := range strings.Lines(fence.ReplaceAllString(text, "")) {
		if strings.HasPrefix(line, "#") {
			heading := strings.TrimSpace(strings.TrimLeft(line, "#"))
			found = append(found, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
		}
	}
	return found
}

func TestLinksResolve(t *testing.T) {
	link, span := regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), regexp.MustCompile("`[^`]+`")
	listed := []string{"README.md"}
	for _, page := range pages(t) {
		for _, m := range link.FindAllStringSubmatch(span.ReplaceAllString(fence.ReplaceAllString(Read(t, page), ""), ""), -1) {
			target, anchor := page, m[2]
			if strings.Contains(m[1], "://") {
				continue
			} else if m[1] != "" {
				target = path.Join(path.Dir(page), m[1])
			}
			if _, err := fs.Stat(tree(t), target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(Read(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
			if page == "README.md" {
				listed = append(listed, target)
			}
		}
	}
	for _, page := range pages(t) {
		if !slices.Contains(listed, page) {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

func TestPackagesAreDocumented(t *testing.T) {
	packages, err := fs.Glob(tree(t), "internal/*")
	if err != nil {
		t.Fatal(err)
	}
	Mentions(t, packages, "architecture")
}
