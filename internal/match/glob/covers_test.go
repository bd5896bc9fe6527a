package glob

import "testing"

func TestCovers(t *testing.T) {
	for pattern, want := range map[string]bool{
		"/": true, "/a": true, "/a/b/c.conf": true, "/a/*": true, "/**/*.conf": true, "/a/**/b": true,
		"/a/b/c": false, "/a/b/c.conf/d": false, "/*/c.conf": false, "/**/d": false, `/a/\*`: false,
	} {
		if got := Covers(pattern, "/a/b/c.conf"); got != want {
			t.Errorf("%s: got %v", pattern, got)
		}
	}
}
