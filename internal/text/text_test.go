package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ in, utf8, line string }{
		{"/home/zoë/日本 語", "/home/zoë/日本 語", "/home/zoë/日本 語"},
		{"a\xff\xc3", `a\xff\xc3`, `a\xff\xc3`},
		{"a\r\n\x1b[2J\x7f", "a\r\n\x1b[2J\x7f", `a\x0d\x0a\x1b[2J\x7f`},
		{"\u202egpj\u009b", "\u202egpj\u009b", `\u{202e}gpj\u{9b}`},
		{"\ufffd\xfe", "\ufffd\\xfe", "\ufffd\\xfe"},
		{"a ##[Set-Output name=b]c", "a ##[Set-Output name=b]c", `a ##\x5bSet-Output name=b]c`},
		{" ::error::a", " ::error::a", ` \x3a:error::a`},
		{"::std::a ##[b]", "::std::a ##[b]", "::std::a ##[b]"},
	} {
		if got := UTF8(c.in); got != c.utf8 {
			t.Errorf("UTF8(%q) = %q, want %q", c.in, got, c.utf8)
		}
		if got := Line(c.in); got != c.line {
			t.Errorf("Line(%q) = %q, want %q", c.in, got, c.line)
		}
	}
}

func TestClip(t *testing.T) {
	for _, c := range []struct {
		in    string
		limit int
		want  string
	}{
		{"abcdef", 6, "abcdef"},
		{"abcdefg", 4, "ab…fg"},
		{"日本語日本語", 10, "日…語"},
		{"abc", 0, "…"},
	} {
		if got := Clip(c.in, c.limit); got != c.want {
			t.Errorf("Clip(%q, %d) = %q, want %q", c.in, c.limit, got, c.want)
		}
	}
}

func FuzzTextStaysText(f *testing.F) {
	f.Add("a\r\n\x1b[2J\x7f\u202e\u009b\U000e0001\xff\xe2\x80日本語", uint8(9))
	f.Add("::error::a ##[error]b", uint8(9))
	f.Fuzz(func(t *testing.T, s string, limit uint8) {
		harmless := func(s string) bool {
			commands := RunnerCommand().MatchString(s) || OldRunnerCommand().MatchString(s)
			acts := strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
			return utf8.ValidString(s) && !acts && !commands
		}
		if line := Line(s); !harmless(line) || harmless(s) && line != s {
			t.Errorf("Line gave %q", line)
		}
		valid := UTF8(s)
		if clipped := Clip(valid, int(limit)); !utf8.ValidString(valid) || !utf8.ValidString(clipped) ||
			len(clipped) > int(limit)+len("…") {
			t.Errorf("UTF8 gave %q, and Clip %q", valid, clipped)
		}
		encoded, _ := json.Marshal(valid) // a string
		var decoded string
		if shown := JSON(string(encoded)); !harmless(shown) || json.Unmarshal([]byte(shown), &decoded) != nil ||
			decoded != valid {
			t.Errorf("JSON gave %q", shown)
		}
	})
}
