package logins

import (
	"net/url"
	"strings"
)

// InNetrc returns the header's value that a .netrc has for a URL's host. Its default entry is for no registry.
func InNetrc(text string, u *url.URL) string {
	var machine, name, password string
	words := netrcWords(text)
	for i := 0; i+1 < len(words) && words[i] != "default"; i += 2 {
		switch value := words[i+1]; words[i] {
		case "machine":
			machine = value
			name, password = "", ""
		case "login":
			name = value
		case "password":
			password = value
		}
		matches := strings.EqualFold(machine, u.Host) || strings.EqualFold(machine, u.Hostname())
		if matches && name != "" && password != "" {
			return Basic(name, password)
		}
	}
	return ""
}

// netrcWords leaves out comments, and macros, which end at an empty line.
func netrcWords(text string) (words []string) {
	inMacro := false
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		inMacro = inMacro && len(fields) > 0
		for _, word := range fields {
			isKey := len(words)%2 == 0
			inMacro = inMacro || isKey && word == "macdef"
			if inMacro || isKey && word[0] == '#' {
				break
			}
			if len(word) > 1 && word[0] == '"' && word[len(word)-1] == '"' {
				word = word[1 : len(word)-1]
			}
			words = append(words, word)
		}
	}
	return words
}
