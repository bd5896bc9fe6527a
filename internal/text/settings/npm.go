package settings

import (
	"encoding/json"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

var (
	npmSection = text.LazyRegexp(`^\[[^\]]*\]\s*$`)
	npmKey     = text.LazyRegexp(`^[\w@/$][^\s=;#"']*$`)
	npmFlag    = text.LazyRegexp(`^[a-z]+(-[a-z]+)+$|^[a-z]{1,10}$`)
	// yarnLine is a key and a value, each with or without quotes, and a comment.
	yarnLine = text.LazyRegexp(`^("(?:[^"\\]|\\.)*"|[^\s":#]+):?\s+("(?:[^"\\]|\\.)*"|[^\s"#]+)\s*(#.*)?$`)
)

// npm reads as the package ini does, which takes any text.
func (s *stripper) npm(text string) {
	for _, line := range lines(text) {
		if npmSection().MatchString(line) {
			s.comment(line)
			s.line("[section]") // npm ignores what stands in one
			continue
		}
		writtenKey, written, assigns := strings.Cut(line, "=")
		key, _ := npmWord(writtenKey)
		if !npmKey().MatchString(key) || !assigns && !npmFlag().MatchString(key) ||
			!strings.ContainsAny(key, ".:") && looksRandom(key) {
			s.comment(line)
			continue
		}
		value, comment := npmWord(written)
		s.comment(comment)
		if !assigns {
			value = "true"
		}
		key = s.npmAddress(key)
		if clean, keep := s.npmSetting(key, value); keep {
			s.line(key, "=", npmQuote(clean))
		}
	}
}

// npmAddress takes the login out of a key such as //user:password@host/:always-auth.
func (s *stripper) npmAddress(key string) string {
	if !strings.HasPrefix(key, "//") {
		return key
	}
	authority, _, _ := strings.Cut(key[2:], "/")
	end := strings.LastIndexByte(authority, '@')
	s.made.HadSecret = s.made.HadSecret || end >= 0
	return "//" + key[2+end+1:]
}

func (s *stripper) npmSetting(key, value string) (string, bool) {
	name := strings.TrimSuffix(key[strings.LastIndexByte(key, ':')+1:], "[]")
	if name == "ca" || name == "cert" {
		return s.setting([]string{key}, name, value)
	}
	clean, keep := s.property([]string{key}, name, value)
	// npm refuses a name that has no password, and the name may be a token.
	return clean, keep && (name != "username" || s.HasVariable != nil && reference().MatchString(value) &&
		s.HasVariable(reference().FindStringSubmatch(value)[1]))
}

// npmWord decodes a key or a value, and returns the comment after it.
func npmWord(written string) (word, comment string) {
	written = strings.TrimSpace(written)
	if n := len(written); n >= 2 && written[0] == written[n-1] && strings.Contains(`"'`, written[:1]) {
		if written[0] == '\'' {
			written = written[1 : n-1]
		}
		return unquoteJSON(written), ""
	}
	var b strings.Builder
	for i := 0; i < len(written); i++ {
		switch c := written[i]; {
		case c == ';' || c == '#':
			return strings.TrimSpace(b.String()), written[i:]
		case c == '\\' && i+1 < len(written) && strings.IndexByte(`\;#`, written[i+1]) >= 0:
			i++
		}
		b.WriteByte(written[i])
	}
	return b.String(), ""
}

func npmQuote(value string) string {
	if strings.ContainsAny(value, ";#\\\"'\r\n\x00") || value != strings.TrimSpace(value) {
		return quoteJSON(value)
	}
	return value
}

// unquoteJSON returns a word as it is, unless it is a string of JSON.
func unquoteJSON(word string) string {
	var value string
	if !strings.HasPrefix(word, `"`) || json.Unmarshal([]byte(word), &value) != nil {
		return word
	}
	return value
}

func quoteJSON(value string) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // any string can be encoded
	return strings.TrimSuffix(b.String(), "\n")
}

func (s *stripper) yarn1(text string) error {
	for i, line := range lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			s.comment(line)
			continue
		}
		parts := yarnLine().FindStringSubmatch(line)
		if parts == nil {
			return syntaxError(i + 1)
		}
		s.comment(parts[3])
		key, value := s.npmAddress(unquoteJSON(parts[1])), unquoteJSON(parts[2])
		clean, keep := s.npmSetting(key, value)
		switch {
		case !keep:
		case clean == value:
			s.line(quoteJSON(key), " ", parts[2]) // true and 1 must stay without quotes
		default:
			s.line(quoteJSON(key), " ", quoteJSON(clean))
		}
	}
	return nil
}
