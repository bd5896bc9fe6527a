package settings

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

// A name is a secret's if it holds one of secretParts, ends in one of secretEndings, or has one of secretWords as its
// last word. One that has a harmless ending says where a secret is, or how it is used.
var (
	secretParts = []string{
		"token", "secret", "passw", "passphrase", "apikey", "accesskey", "privatekey", "credential", "authorization",
		"extraheader", "httpheader",
	}
	secretEndings   = []string{"pass", "pwd", "key", "keys", "auth", "authident", "login", "cookie"}
	secretWords     = []string{"pw", "pat", "otp", "pin", "jwt"}
	harmlessEndings = []string{
		"file", "path", "dir", "url", "registry", "provider", "providers", "store", "askpass", "bypass",
		"type", "sslkey", "smtpauth",
	}
)

// javaDefaultPassword opens most of Java's stores of authorities. With another in its place, nothing is trusted.
const javaDefaultPassword = "changeit"

// authorityNames are the settings that name the certificates with which a private registry is checked.
var authorityNames = []string{"cafile", "cert", "cainfo", "cafilepath", "httpscafilepath"}

var (
	lastWord = text.LazyRegexp(`([A-Z]?[a-z]+|[A-Z]+)[^A-Za-z]*$`)
	// reference is a value that only names a variable.
	reference = text.LazyRegexp(`^\$\{(?:env\.)?(\w+)(?:\?|:?-)?\}$`)
	hostPort  = text.LazyRegexp(`^(\[[^\]]*\]|[^:]*)(:\d*|:\$.*)?(["',;|)].*)?$`)
	parameter = text.LazyRegexp(`[?&]([\w.-]+)=([^&#\s"']+)`)
	// assignment finds a name with a value in a command line, a header, a script or a comment.
	assignment = text.LazyRegexp(`([\w.-]+)["']?(?:\s*[=:>]\s*["']?|[\s(,]+["'])([^\s"'=<]+)`)
	longRun    = text.LazyRegexp(`[A-Za-z0-9+]{20,}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`)
	// noLiteral assigns a variable, a command's output or a switch.
	noLiteral = text.LazyRegexp(
		`[=:] *["']?((?i:bearer|token) +)?(\$\(|(\$[A-Z_]\w*|\$\{\w+\}|yes|no|true|false)(["'\s;]|$))`)
	// commandLine is a value that fetches a secret from a store, and does nothing else.
	commandLine = text.LazyRegexp(`^!(pass|gopass|op|bw|gh|glab|gpg2?|cat|secret-tool|keyring|vault) ` +
		`([\w ./@:=~'"-]|\$HOME\b|\$\{HOME\})+(2> */dev/null *)?(\| *head [-n 1]+)?$`)
	// plainUser is a URL's login that has no password, and reads like a name.
	plainUser = text.LazyRegexp(`://[A-Z]?[a-z._-]{1,15}\d{0,4}@`)
	// example is what manuals put in place of a secret, with the sign that would make it a name.
	example = text.LazyRegexp(
		`((?i:\byour[_-][a-z_-]*(token|key|password|secret)([_-]here)?)|[\w/]+EXAMPLE(KEY)?)\b(["']?\s*[=:])?`)
	// prose is a link, or a colon before a sentence.
	prose = text.LazyRegexp(`https?://\S+|: +[A-Za-z][a-z]* +[a-z~/]+\b`)
)

func secretName(name string) bool {
	letters := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
	ends := func(ending string) bool { return strings.HasSuffix(letters, ending) }
	holds := func(part string) bool { return strings.Contains(letters, part) }
	switch {
	case holds("webhook"): // its address is the secret
		return true
	case slices.ContainsFunc(harmlessEndings, ends):
		return false
	case slices.ContainsFunc(secretParts, holds), slices.ContainsFunc(secretEndings, ends):
		return true
	}
	return slices.ContainsFunc(secretWords, ends) && slices.Contains(secretWords, lastWordOf(name))
}

// lastWordOf returns it in lower case.
func lastWordOf(name string) string {
	if word := lastWord().FindStringSubmatch(name); word != nil {
		return strings.ToLower(word[1])
	}
	return ""
}

// looksRandom reports whether text holds something that was generated rather than written.
func looksRandom(text string) bool {
	return len(text) >= 20 && slices.ContainsFunc(longRun().FindAllString(text, -1), func(run string) bool {
		return strings.ContainsAny(run, "0123456789") && strings.ContainsFunc(run, unicode.IsLetter)
	})
}

var switches = []string{"", "true", "false", "yes", "no", "on", "off", "0", "1", "null", "auto", "enabled", "disabled"}

// isSwitch reports whether a value is too simple to be a secret, whatever its name.
func isSwitch(value string) bool {
	return slices.Contains(switches, strings.ToLower(value))
}

// hasExample spares most text the pattern, which takes time to compile.
func hasExample(text string) bool {
	return strings.Contains(text, "EXAMPLE") || strings.Contains(strings.ToLower(text), "your")
}

func isExample(value string) bool { return hasExample(value) && example().FindString(value) == value }

// withoutExamples puts a switch in the place of each example that is a value.
func withoutExamples(text string) string {
	if !hasExample(text) {
		return text
	}
	return example().ReplaceAllStringFunc(text, func(found string) string {
		if strings.ContainsAny(found, "=:") {
			return found
		}
		return "true"
	})
}

// labelsSecret reports whether text has a secret's name, and a value after it that is no variable.
func labelsSecret(text string) bool {
	for strings.ContainsAny(text, `=:>"'`) {
		at := assignment().FindStringSubmatchIndex(text)
		if at == nil {
			break
		}
		name, value := text[at[2]:at[3]], text[at[4]:at[5]]
		if secretName(name) && !isSwitch(value) && value[0] != '$' && value[0] != ':' {
			return true
		}
		// The value may be a name in turn. A very long one is skipped, to keep this linear.
		text = text[max(at[4], at[5]-256):]
	}
	return false
}

// holdsSecret reports whether free text, such as a command line, has a secret in it.
func holdsSecret(text string) bool {
	labelled := func(text string) bool { return secret.MaskArgs([]string{text})[0] != text || labelsSecret(text) }
	return labelled(text) && labelled(noLiteral().ReplaceAllString(text, ";"))
}

// addressHoldsSecret reports whether [cleanAddresses] would take more than a person's name out of a value.
func addressHoldsSecret(value string) bool {
	if cleanAddresses(value) == value {
		return false
	}
	value = plainUser().ReplaceAllString(value, "://")
	return cleanAddresses(value) != value
}

// cleanAddresses takes the logins and the secret parameters out of each URL in a value.
func cleanAddresses(value string) string {
	if !strings.Contains(value, "://") {
		return value
	}
	parts := strings.Split(value, "://")
	for i := 1; i < len(parts); i++ {
		end := strings.IndexFunc(parts[i], unicode.IsSpace)
		if end < 0 && i+1 < len(parts) { // the next one's scheme follows at once
			end = strings.LastIndexAny(parts[i], ",|;=")
		}
		if end < 0 {
			end = len(parts[i])
		}
		overSSH := strings.HasSuffix(strings.ToLower(parts[i-1]), "ssh")
		parts[i] = withoutParameters(withoutLogin(parts[i][:end], overSSH)) + parts[i][end:]
	}
	return strings.Join(parts, "://")
}

func withoutParameters(url string) string {
	return parameter().ReplaceAllStringFunc(url, func(pair string) string {
		name, _, _ := strings.Cut(pair, "=")
		if secretName(name) || secret.In(pair) {
			return name + "="
		}
		return pair
	})
}

// withoutLogin takes what follows a URL's scheme. Over ssh the user's name is needed; elsewhere it may be a token.
func withoutLogin(rest string, keepUser bool) string {
	authority, _, _ := strings.Cut(rest, "/")
	end := strings.LastIndexByte(authority, '@')
	if !keepUser && !hostPort().MatchString(authority[end+1:]) {
		// What stands for the port is the start of a password, with a slash in it or cut short by a comment.
		end = strings.LastIndexByte(rest, '@')
		if end < len(authority) {
			return "invalid/"
		}
	}
	if end < 0 {
		return rest
	}
	if keepUser {
		user, _, _ := strings.Cut(rest[:end], ":")
		return user + rest[end:]
	}
	return rest[end+1:]
}

// setting notes a setting of the original, and returns its value for the copy, or false if it is to be left out.
// name is the part of the key that says what the value is.
func (s *stripper) setting(key []string, name, value string) (string, bool) {
	if len(s.made.Entries) > maxEntries {
		return "", false
	}
	s.made.Entries = append(s.made.Entries, Entry{slices.Clone(key), value})
	switch {
	case slices.ContainsFunc(key, secret.In):
		s.foundSecret("")
		return "", false
	case isSwitch(value), value == javaDefaultPassword && strings.HasSuffix(name, "trustStorePassword"):
		return value, true
	case isExample(value):
		return value, true
	case secretName(name) && s.format == Git && commandLine().MatchString(value):
		return s.ordinaryValue(name, value)
	case secretName(name):
		return s.secretValue(name, value)
	}
	if slices.Contains(authorityNames, strings.ToLower(name)) {
		s.made.Named = append(s.made.Named, Named{value, Certificates})
	}
	return s.ordinaryValue(name, value)
}

// secretValue is [stripper.setting] for a value that is known to be a secret.
func (s *stripper) secretValue(name, value string) (string, bool) {
	if variable := reference().FindStringSubmatch(value); variable != nil {
		return value, s.HasVariable != nil && s.HasVariable(variable[1])
	}
	const shortestUnique = 8
	if len(value) >= shortestUnique {
		s.secrets[value] = true
	}
	s.foundSecret(name)
	return "", false
}

func (s *stripper) foundSecret(in string) {
	s.made.HadSecret, s.made.SecretIn = true, cmp.Or(s.made.SecretIn, in)
}

func (s *stripper) ordinaryValue(name, value string) (string, bool) {
	addresses := cleanAddresses(value)
	clean := addresses
	if strings.HasSuffix(strings.ToLower(name), "proxy") && !strings.Contains(clean, "://") {
		clean = clean[strings.LastIndexByte(clean, '@')+1:]
	}
	keep := true
	if onlyAddresses(clean) {
		// To leave a registry out would send the tool to the public one.
		clean = secret.Mask(clean)
	} else if s.secrets[clean] || holdsSecret(clean) {
		clean, keep = "", false
	}
	if clean != addresses || addressHoldsSecret(value) {
		s.foundSecret(name)
	}
	return clean, keep
}

func onlyAddresses(value string) bool {
	return !slices.ContainsFunc(strings.Fields(value), func(word string) bool {
		scheme, _, found := strings.Cut(strings.Trim(word, `"'`), "://")
		return !found || strings.ContainsAny(scheme, `=:"'`)
	})
}

// comment notes text that the copy leaves out.
func (s *stripper) comment(text string) {
	suspect := func(text string) bool { return holdsSecret(text) || looksRandom(text) }
	text = withoutExamples(text)
	switch {
	case s.made.HadSecret:
	case addressHoldsSecret(text), secret.In(text), suspect(text) && suspect(prose().ReplaceAllString(text, ";")):
		s.foundSecret("a comment")
	}
}
