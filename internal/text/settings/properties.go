package settings

import (
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

var (
	propertyLine   = text.LazyRegexp(`(?s)^((?:[^\\=: \t\f]|\\.)*)[ \t\f]*[=:]?[ \t\f]*(.*)$`)
	propertyEscape = text.LazyRegexp(`\\u[0-9a-fA-F]{4}|\\.`)
	javaArgument   = text.LazyRegexp(`("[^"]*("|$)|'[^']*('|$)|\S)+`)
	propertyQuoter = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\x00", `\u0000`)
)

// properties reads as Java does. A secret gets a placeholder, since a build that names a missing property stops.
func (s *stripper) properties(text string) {
	var joined strings.Builder
	for _, line := range append(lines(text), "") {
		line = strings.TrimLeft(line, " \t\f")
		if joined.Len() == 0 && (line == "" || line[0] == '#' || line[0] == '!') {
			s.comment(line)
			continue
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			joined.WriteString(line[:len(line)-1])
			continue
		}
		joined.WriteString(line)
		s.propertyLine(joined.String())
		joined.Reset()
	}
}

func (s *stripper) propertyLine(line string) {
	parts := propertyLine().FindStringSubmatch(line)
	key, value := unescapeProperty(parts[1]), unescapeProperty(parts[2])
	// A line with no value may be part of a key that was pasted in.
	if key == "" || line == parts[1] || looksRandom(key) && strings.Trim(value, "=") == "" || holdsSecret(key) {
		s.comment(line)
		return
	}
	judge := s.property
	if strings.HasSuffix(key, ".jvmargs") {
		judge = s.javaArguments
	}
	clean, keep := judge([]string{key}, key, value)
	switch {
	case !keep && strings.HasSuffix(key, "trustStorePassword"): // most stores open with none, but not with a wrong one
	case !keep:
		s.line(parts[1], "=", Placeholder)
	case clean == value:
		s.line(parts[1], "=", parts[2])
	default:
		s.line(parts[1], "=", propertyQuoter.Replace(clean))
	}
}

// javaArguments judges each by itself, and so keeps -Xmx4g where -Dhttp.proxyPassword=x follows it.
func (s *stripper) javaArguments(key []string, _, arguments string) (string, bool) {
	entries := len(s.made.Entries)
	kept := slices.DeleteFunc(javaArgument().FindAllString(arguments, -1), func(argument string) bool {
		definition, defines := strings.CutPrefix(strings.Trim(argument, `"'`), "-D")
		name, value, _ := strings.Cut(definition, "=")
		judge := s.property
		if !defines {
			judge = s.setting
			name, value = "", argument
		}
		value = strings.Trim(value, `"'`)
		clean, keep := judge([]string{name}, name, value)
		return !keep || clean != value
	})
	s.made.Entries = append(s.made.Entries[:entries], Entry{key, arguments})
	return strings.Join(kept, " "), true
}

func unescapeProperty(written string) string {
	return propertyEscape().ReplaceAllStringFunc(written, func(escape string) string {
		decoded, err := strconv.Unquote(`"` + escape + `"`)
		if err != nil || !strings.Contains("utnrf", escape[1:2]) {
			return escape[1:]
		}
		return decoded
	})
}
