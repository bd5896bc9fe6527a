// Package text makes hostile strings, such as the paths and arguments of a sandbox, safe to store
// and to show. It also has the small helpers for text that several packages share.
package text

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// UTF8 returns s with each byte that is not valid UTF-8 written as \xNN. JSON would replace all
// such bytes with the same character.
func UTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return escape(s, func(rune) bool { return true })
}

// Line returns s with everything that could move a terminal's cursor, start a line, reorder text or give a CI
// runner a command written as an escape.
func Line(s string) string { return escapeRunnerCommands(escape(s, unicode.IsPrint)) }

func escape(s string, keep func(rune) bool) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1, r < utf8.RuneSelf && !keep(r):
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case !keep(r):
			fmt.Fprintf(&b, `\u{%x}`, r)
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// MaxMessage is the most that a message needs, with two of the longest paths in it.
const MaxMessage = 10 << 10

// Clip shortens s to about limit bytes by leaving out the middle, since both ends of a path matter.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	head, tail := limit/2, len(s)-limit/2
	for range utf8.UTFMax - 1 { // never cut a character in two
		if head > 0 && !utf8.RuneStart(s[head]) {
			head--
		}
		if tail < len(s) && !utf8.RuneStart(s[tail]) {
			tail++
		}
	}
	return s[:head] + "…" + s[tail:]
}

// JSON returns a line of JSON with the characters escaped that JSON lets stand, but that a terminal
// or a CI runner would act on.
func JSON(line string) string {
	line = escapeOldRunnerCommands(line, `\u005b`)
	unsafe := func(r rune) bool { return r >= 0x7f && !unicode.IsPrint(r) }
	if !strings.ContainsFunc(line, unsafe) {
		return line
	}
	var b strings.Builder
	for _, r := range line {
		if !unsafe(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// Count returns a number with the words that fit it, as in "1 event was" and "2 events were".
func Count(n uint64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

// LazyRegexp compiles a pattern when it is first used, and not at the start of every program that links it.
func LazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
