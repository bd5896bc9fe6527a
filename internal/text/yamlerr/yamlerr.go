// Package yamlerr words a YAML syntax error for the person who wrote the file.
package yamlerr

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Describe returns the line of text that the YAML library's error is about, and what is wrong there.
func Describe(err error, text string) (line int, message string) {
	line, message = 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := regexp.MustCompile(`^line (\d+): (.*)`).FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	message = "not valid YAML: " + message
	lines := strings.Split(text, "\n")
	// The library's words for the commonest mistakes do not point at them.
	for _, mistake := range []struct{ pattern, fix string }{
		{"^```", "remove the code fence"},
		{`^[^#"']*\x{a0}`, "replace the no-break space with an ordinary one"},
		{`\\u[dD][89abAB]`, `write the character itself, not a pair of \u escapes`},
		{`^ *\t`, "indent with spaces, not tabs"},
		{`^[^#"']*(- |[\[,] *)[*@]`, `put quotes around a value that starts with * or @`},
	} {
		if i := slices.IndexFunc(lines, regexp.MustCompile(mistake.pattern).MatchString); i >= 0 {
			return i + 1, message + "; " + mistake.fix
		}
	}
	return line, message
}
