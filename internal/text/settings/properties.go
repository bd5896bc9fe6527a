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
	judge, kept := s.property, value
	if strings.HasSuffix(key, ".jvmargs") {
		judge, kept = s.setting, s.withoutSecretWords(value)
	}
	clean, keep := judge([]string{key}, key, kept)
	switch {
	case !keep && kept != value:
	case !keep:
		s.line(parts[1], "=", Placeholder)
	case clean == value:
		s.line(parts[1], "=", parts[2])
	default:
		s.line(parts[1], "=", propertyQuoter.Replace(clean))
	}
}

// withoutSecretWords keeps -Xmx4g where -Dhttp.proxyPassword=x follows it.
func (s *stripper) withoutSecretWords(arguments string) string {
	if !holdsSecret(arguments) || strings.ContainsAny(arguments, `"'`) {
		return arguments
	}
	s.made.HadSecret = true
	return strings.Join(slices.DeleteFunc(strings.Fields(arguments), holdsSecret), " ")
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
