package proxy

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// matchPath cleans a request's escaped path, and says whether one of the patterns covers it. What was
// judged is what must be sent.
func matchPath(escaped string, patterns []string) (cleaned string, ok bool) {
	cleaned, decoded := cleanPath(escaped)
	return cleaned, cleaned != "" && slices.ContainsFunc(patterns, func(pattern string) bool {
		wanted := strings.FieldsFunc(pattern, func(r rune) bool { return r == '/' })
		return slices.EqualFunc(wanted, decoded[:min(len(wanted), len(decoded))], func(glob, name string) bool {
			matches, _ := path.Match(glob, name) // checked when parsed
			return matches && !strings.Contains(name, "/")
		})
	})
}

// cleanPath returns an escaped path without its dots and double slashes, and its components. Both are empty
// if servers could differ on what it means.
func cleanPath(escaped string) (cleaned string, decoded []string) {
	var raw []string
	for part := range strings.SplitSeq(escaped, "/") {
		switch name, err := url.PathUnescape(part); {
		case name == "..":
			raw, decoded = raw[:max(len(raw)-1, 0)], decoded[:max(len(decoded)-1, 0)]
		case err != nil || ambiguous(name):
			return "", nil
		case name != "" && name != ".":
			raw, decoded = append(raw, part), append(decoded, name)
		}
	}
	cleaned = "/" + strings.Join(raw, "/")
	if len(raw) > 0 && strings.HasSuffix(escaped, "/") {
		cleaned += "/"
	}
	return cleaned, decoded
}

// ambiguous reports whether some server could take a decoded component for a way up, or for the path's end:
// one that decodes twice, splits at %2f or a backslash, drops ;parameters, or trims or folds names.
func ambiguous(name string) bool {
	if !utf8.ValidString(name) || strings.ContainsAny(name, "%\\;?#․‥．／＼") ||
		strings.ContainsFunc(name, unicode.IsControl) {
		return true
	}
	onlyDots := func(piece string) bool { return piece != "" && strings.Trim(piece, ". ") == "" }
	return name != "." && slices.ContainsFunc(strings.Split(name, "/"), onlyDots)
}
