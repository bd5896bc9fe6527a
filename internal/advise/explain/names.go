package explain

import (
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

// exact reports whether an event's target is the name itself: not cut, masked or escaped.
func exact(name string) bool {
	return utf8.ValidString(name) && !strings.ContainsAny(name, "…\x00\uFFFD") &&
		!strings.Contains(name, `\x`) && secret.Mask(name) == name
}

// pathEntry returns the entry that covers a path, and nothing beside it.
func pathEntry(name string) (entry string, ok bool) {
	lasts := !glob.Within(name, "/proc") // a process has another number at the next start
	return compose.Paths{}.Literal(name), path.IsAbs(name) && path.Clean(name) == name && exact(name) && lasts
}

// isHostName reports whether a rule would take name for that one host. A client can send any text
// as a name, "*" and "10.0.0.0/8" included.
func isHostName(name string) bool {
	return policy.ValidHostName(name) && name[0] != '-' && strings.Trim(name, "0123456789.") != "" && exact(name)
}

func isPlain(s string) bool {
	return s != "" && strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:./-") == ""
}

// quote writes valid UTF-8 as a string that YAML reads back, on one line. Angle brackets and
// backticks are escaped too, since an agent may put the text between tags or in Markdown.
func quote(s string) string {
	return strings.NewReplacer("<", `\u003c`, ">", `\u003e`, "`", `\u0060`).Replace(strconv.Quote(s))
}

// shown sets a name apart from the sentence around it, unless it is one plain word.
func shown(name string) string {
	if isPlain(name) {
		return name
	}
	return quote(name)
}

// shellWord returns s as one word for a shell, if it can be shown that way.
func shellWord(s string) (word string, ok bool) {
	if isPlain(s) {
		return s, true
	}
	return text.Quote(s), quote(s) == `"`+s+`"` && !strings.Contains(s, "'")
}
