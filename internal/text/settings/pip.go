package settings

import (
	"strings"
	"unicode"
)

// pip reads as Python's configparser does: a value goes on over the lines that are indented further than its key.
func (s *stripper) pip(text string) error {
	var section, key string
	var value []string
	keyIndent := 0
	finish := func() {
		if key != "" {
			s.pipSetting(section, key, strings.Join(value, "\n"))
		}
		key = ""
	}
	for i, line := range lines(text) {
		indent := strings.IndexFunc(line, func(r rune) bool { return !unicode.IsSpace(r) })
		line = strings.TrimSpace(line)
		headerEnd, keyEnd := strings.LastIndexByte(line, ']'), strings.IndexAny(line, "=:")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
			s.comment(line)
		case key != "" && indent > keyIndent:
			value = append(value, s.withoutComment(line))
		case line[0] == '[' && headerEnd > 1:
			finish()
			section = line[1:headerEnd]
			s.comment(line[headerEnd:])
			s.line("[", section, "]")
		case section == "" || keyEnd < 1 || strings.HasPrefix(line[keyEnd:], "://"):
			return syntaxError(i + 1)
		default:
			finish()
			key, keyIndent = strings.TrimSpace(line[:keyEnd]), indent
			value = []string{s.withoutComment(line[keyEnd+1:])}
		}
	}
	finish()
	return nil
}

// withoutComment cuts off what was meant as a comment, although pip takes it for part of the value.
func (s *stripper) withoutComment(value string) string {
	value, comment, _ := strings.Cut(value, " #")
	s.comment(comment)
	return strings.TrimSpace(value)
}

func (s *stripper) pipSetting(section, key, value string) {
	if clean, keep := s.setting([]string{section, key}, key, value); keep {
		s.line(key, " = ", strings.ReplaceAll(clean, "\n", "\n    "))
	}
}
