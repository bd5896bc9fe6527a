// Package secret recognises credentials by their shape, to keep them out of a sandbox's
// environment and out of the audit log.
package secret

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/text"
)

const mask = "***"

// shape is a kind of secret. The first group of its pattern is the secret part. The pattern is
// compiled and run only for text that holds one of the hints, which keeps the common case quick.
type shape struct {
	hints   []string
	pattern func() *regexp.Regexp
}

func newShape(pattern string, hints ...string) shape { return shape{hints, text.LazyRegexp(pattern)} }

func (s shape) hinted(lower string) bool {
	return slices.ContainsFunc(s.hints, func(hint string) bool { return strings.Contains(lower, hint) })
}

// values are secrets wherever they stand.
var values = []shape{
	newShape(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.*)`, "private key"),
	newShape(`[a-zA-Z][a-zA-Z0-9+.-]*://[^/\s:@]*:([^/\s]+)@`, "@"),  // a URL's password
	newShape(`[a-zA-Z][a-zA-Z0-9+.-]*://([A-Za-z0-9_-]{20,})@`, "@"), // a token as a URL's user
	newShape(`(?i)(?:^|[;&?\s])(?:password|accountkey|sharedaccesskey|sig)=([^;&\s]+)`, "password=", "key=", "sig="),
	newShape(`(?i)(?:^|[;&?\s])pwd=([^;&\s/][^;&\s]*)`, "pwd="), // not the shell's PWD, which is a path
	newShape(`\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`, "eyj"),      // JSON Web Token
	newShape(`\b((?:gh[pousr]_|github_pat_|glpat-|npm_|hf_|pypi-)[\w-]*[A-Za-z0-9]{20}[\w-]*)`,
		"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "glpat-", "npm_", "hf_", "pypi-"),
	newShape(`(?:^|[^\w/-])(sk-(?:ant|proj|svcacct|admin|or)-[\w-]{12,}|sk-[\w-]*[A-Za-z0-9]{20}[\w-]*|`+
		`[sr]k_(?:live|test)_\w{16,})`, "sk-", "k_live_", "k_test_"),
	newShape(`\b((?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{20,})`, "akia", "asia", "aiza", "ya29."),
	newShape(`\b(xox[abeprs]-[\w-]{10,}|hvs\.[\w-]{20,}|AGE-SECRET-KEY-\w+)`, "xox", "hvs.", "age-secret"),
	newShape(`hooks\.slack\.com/services/(\S+)`, "hooks.slack"),
	newShape(`(?i)\bbearer\s+([\w.~+/=-]{16,})`, "bearer"),
}

const label = `(?i)[\w.-]*(?:token|secret|passw(?:or)?d|passphrase|` +
	`api[_-]?key|access[_-]?key|private[_-]?key|credential)[\w.-]*`

var labelHints = []string{"token", "secret", "pass", "key", "credential"}

// labelled are secrets because of what stands before them in a command line.
var labelled = []shape{
	newShape(`(?i)\b(?:authorization|cookie)["']?\s*[:=]\s*([^"'\n]+)`, "authorization", "cookie"),
	newShape(label+`["']?(?:=|:\s*)("[^"]*"|'[^']*'|[^\s"'&]+)`, labelHints...),
	newShape(`(?:^|\s)--?`+label+`\s+("[^"]*"|'[^']*'|[^\s-]\S*)`, labelHints...),
	newShape(`\b(?:sshpass|login(?:\s+[^\s;&|]+)*?)\s+-p\s*("[^"]*"|'[^']*'|\S+)`, "sshpass", "login"),
	newShape(`\b(?:mysql|mariadb)[\w-]*(?:\s+[^\s;&|]+)*?\s+-p("[^"]*"|'[^']*'|\S+)`, "mysql", "mariadb"),
	newShape(`(?:^|\s)(?:-u\s*|--user[=\s]+)["']?[^\s:]+:([^\s"']+)`, "-u"),
}

var labelFlag = newShape(`^--?(`+label+`)$`, labelHints...)

// shortFlags are followed by a password only after these words, and joinedFlags take theirs as -pWORD.
var (
	shortFlags = map[string][]string{
		"login": {"-p"}, "sshpass": {"-p"}, "mongo": {"-p"}, "mongosh": {"-p"}, "redis-cli": {"-a", "--pass"},
		"sqlcmd": {"-P"}, "openssl": {"-pass", "-passin", "-passout", "-k"}, "keytool": {"-storepass", "-keypass"},
	}
	joinedFlags = []string{"mysql", "mysqladmin", "mysqldump", "mariadb", "mariadb-dump", "7z"}
)

// In reports whether s holds something shaped like a credential.
func In(s string) bool {
	lower := strings.ToLower(s)
	return slices.ContainsFunc(values, func(v shape) bool { return v.hinted(lower) && v.pattern().MatchString(s) })
}

// Copied reports whether s holds a known secret, if that is too long to occur by chance.
func Copied(s, secret string) bool {
	const shortest = 8
	secret = strings.TrimSpace(secret)
	return len(secret) >= shortest && strings.Contains(s, secret)
}

// Mask returns s with everything shaped like a credential replaced.
func Mask(s string) string {
	if !mayHoldValue(s) {
		return s
	}
	return replace(s, values)
}

// hintsByStart holds the hints of the values under the key of their first three bytes.
var hintsByStart = sync.OnceValue(func() *[1 << 10][]string {
	var table [1 << 10][]string
	for _, v := range values {
		for _, hint := range v.hints {
			if hint != "@" {
				table[startKey(hint)] = append(table[startKey(hint)], hint)
			}
		}
	}
	return &table
})

// startKey is the same for either case.
func startKey(s string) uint {
	return (uint(s[0]&31)<<5 ^ uint(s[1]&31)*37 ^ uint(s[2]&31)) % (1 << 10)
}

// mayHoldValue looks for all hints in one pass, since every event's text comes through here.
func mayHoldValue(s string) bool {
	table := hintsByStart()
	for rest := s; len(rest) >= 3; rest = rest[1:] {
		for _, hint := range table[startKey(rest)] {
			if len(rest) >= len(hint) && strings.EqualFold(rest[:len(hint)], hint) {
				return true
			}
		}
	}
	return strings.Contains(s, "@") && strings.Contains(s, "://")
}

// MaskArgs returns a command line with its credentials replaced, by shape and by the flag or
// name before them.
func MaskArgs(args []string) []string {
	masked, program := make([]string, len(args)), ""
	for i, arg := range args {
		masked[i] = replace(Mask(arg), labelled)
		if name := path.Base(arg); program == "" && (shortFlags[name] != nil || slices.Contains(joinedFlags, name)) {
			program = name
		}
		if i == 0 {
			continue
		}
		switch flag := args[i-1]; {
		case labelFlag.hinted(strings.ToLower(flag)) && labelFlag.pattern().MatchString(flag):
			masked[i] = mask
		case slices.Contains(shortFlags[program], flag):
			masked[i] = mask
			if program == "sshpass" { // the rest is another command, whose -p is a port
				program = ""
			}
		case slices.Contains(joinedFlags, program) && strings.HasPrefix(arg, "-p") && arg != "-p":
			masked[i] = "-p" + mask
		case flag == "-u" || flag == "--user":
			if user, _, ok := strings.Cut(masked[i], ":"); ok {
				masked[i] = user + ":" + mask
			}
		}
	}
	return masked
}

func replace(s string, shapes []shape) string {
	lower := strings.ToLower(s)
	for _, shape := range shapes {
		if !shape.hinted(lower) {
			continue
		}
		for _, m := range slices.Backward(shape.pattern().FindAllStringSubmatchIndex(s, -1)) {
			s = s[:m[2]] + mask + s[m[3]:]
		}
	}
	return s
}
