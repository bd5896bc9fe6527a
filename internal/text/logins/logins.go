// Package logins finds, in a user's settings and environment, what their tools send to which package registry.
package logins

import (
	"encoding/base64"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/settings"
)

const authorization = "Authorization"

// reference is a variable as npm, yarn and Maven name one, perhaps with a default.
var reference = text.LazyRegexp(`\$\{(?:env\.)?(\w+)(?:\?|:?-([^}]*))?\}`)

// Protocol is what a registry speaks.
type Protocol string

// The protocols.
const (
	Npm    Protocol = "npm"
	Python Protocol = "python"
	Go     Protocol = "go"
	Cargo  Protocol = "cargo"
	Maven  Protocol = "maven"
)

// Login is a header that a tool sends to all beneath a URL.
type Login struct {
	Protocol Protocol `json:"protocol"`
	URL      string   `json:"url"`
	Header   string   `json:"header"`
	// Value is the secret.
	Value string `json:"value"`
	// NamedIn is the file that gives the address, and KeptIn that which gives the secret. Each is empty for a variable.
	NamedIn string `json:"named_in,omitempty"`
	KeptIn  string `json:"kept_in,omitempty"`
	// Registries are the URLs at which the settings name one. A login of npm's may be for a folder far above.
	Registries []string `json:"registries,omitempty"`
	// CargoVariable is set for an index of crates. cargo asks nothing of that unless this has a value.
	CargoVariable string `json:"cargo_variable,omitempty"`
}

// Files returns those that the login comes from.
func (l Login) Files() []string {
	return slices.DeleteFunc([]string{l.NamedIn, l.KeptIn}, func(name string) bool { return name == "" })
}

// Found is the logins, and the certificates that the tools trust beside the system's.
type Found struct {
	Logins []Login `json:"logins"`
	Trust  Trust   `json:"trust"`
	// Named are all registries in the settings, with a login or not.
	Named []Named `json:"-"`
}

// Named is a registry's URL, which may hold a password, and the file that gives it.
type Named struct{ URL, File string }

// Trust says where certificates are.
type Trust struct {
	// Files, or folders of them, are in PEM, like Text.
	Files      []string    `json:"files,omitempty"`
	Text       string      `json:"text,omitempty"`
	JavaStores []JavaStore `json:"java_stores,omitempty"`
	// Yarn says that the settings of yarn 2 or later name a file, which only a variable of its own overrides.
	Yarn bool `json:"yarn,omitempty"`
}

// User is whose logins are looked for.
type User struct {
	Home string
	Env  map[string]string
}

// file is one that was read.
type file struct {
	path    string
	entries []settings.Entry
}

// get returns the last value of a key.
func (f file) get(key ...string) string {
	for _, e := range slices.Backward(f.entries) {
		if slices.Equal(e.Key, key) {
			return e.Value
		}
	}
	return ""
}

// beside returns the value of another key in the same section as e.
func (f file) beside(e settings.Entry, name string) string {
	return f.get(append(slices.Clone(e.Key[:len(e.Key)-1]), name)...)
}

func nameOf(e settings.Entry) string { return e.Key[len(e.Key)-1] }

type finder struct {
	User
	Found
	files map[settings.Format][]file
	// protocol is that of the logins that are added now.
	protocol Protocol
}

// Find reads the user's files, so call it with their rights. One that cannot be read or parsed has no logins.
func (u User) Find() Found {
	f := finder{User: u, files: map[settings.Format][]file{}}
	wanted := []settings.Format{
		settings.Npm, settings.Yarn1, settings.Yarn, settings.Pip, settings.UV, settings.Cargo, settings.Maven,
		settings.Gradle, settings.Git,
	}
	for _, source := range settings.Files(u.Home, u.Env) {
		if slices.Contains(wanted, source.Format) {
			f.files[source.Format] = append(f.files[source.Format], read(source.Path, source.Format))
		}
	}
	f.collect(Npm, f.npm, f.yarn)
	f.collect(Python, f.python)
	f.collect(Go, f.goProxies)
	f.collect(Cargo, f.cargo)
	f.collect(Maven, f.maven, f.gradle)
	f.javaStores()
	f.git()
	return f.Found
}

func (f *finder) collect(protocol Protocol, tools ...func()) {
	f.protocol = protocol
	for _, find := range tools {
		find()
	}
}

// git has no login here, but must go on trusting what it did.
func (f *finder) git() {
	for _, in := range f.files[settings.Git] {
		for _, e := range in.entries {
			if strings.EqualFold(nameOf(e), "sslCAInfo") {
				f.trustFile(e.Value)
			}
		}
	}
}

func read(name string, format settings.Format) file {
	original, err := settings.Read(name)
	if err != nil {
		return file{path: name}
	}
	parsed, _ := settings.Strip(format, original, settings.Options{}) // its copy tells the user what is wrong
	keyless := func(e settings.Entry) bool { return len(e.Key) == 0 }
	return file{name, slices.DeleteFunc(parsed.Entries, keyless)}
}

// readText returns nothing for a file that cannot be read.
func readText(name string) string {
	data, _ := settings.Read(name)
	return strings.TrimPrefix(string(data), "\ufeff")
}

// add keeps a login if it is whole and can be sent.
func (f *finder) add(login Login) {
	if f.protocol != Npm || login.Value == "" { // a token of npm's may be left from a registry that is not in use
		f.Named = append(f.Named, Named{strings.TrimSpace(login.URL), login.NamedIn})
	}
	u, err := url.Parse(strings.TrimSpace(login.URL))
	unfit := func(r rune) bool { return r < ' ' || r > '~' }
	if err != nil || u.Host == "" || login.Value == "" || strings.ContainsFunc(login.Value, unfit) {
		return
	}
	login.URL = (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
	login.Protocol = f.protocol
	if login.Header == "" {
		login.Header = authorization
	}
	f.Logins = append(f.Logins, login)
}

// addAddress takes the login that a URL holds, or else the one that .netrc has for its host.
func (f *finder) addAddress(address, namedIn string) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return
	}
	login := Login{URL: address, Value: loginIn(address), NamedIn: namedIn, KeptIn: namedIn}
	if _, has := u.User.Password(); !has {
		netrc := f.locate("NETRC", f.Home+"/.netrc")
		if value := InNetrc(readText(netrc), u); value != "" {
			login.Value, login.KeptIn = value, netrc
		}
	}
	f.add(login)
}

// locate returns the path in a variable, or else the usual one.
func (f *finder) locate(variable, usual string) string {
	if path.IsAbs(f.Env[variable]) {
		return path.Clean(f.Env[variable])
	}
	return usual
}

// expand fills in the variables that a value names. It returns nothing if one is missing.
func (f *finder) expand(value string) string {
	if !strings.Contains(value, "${") {
		return value
	}
	missing := false
	value = reference().ReplaceAllStringFunc(value, func(written string) string {
		parts := reference().FindStringSubmatch(written)
		if f.Env[parts[1]] != "" {
			return f.Env[parts[1]]
		}
		missing = missing || parts[2] == ""
		return parts[2]
	})
	if missing {
		return ""
	}
	return value
}

func (f *finder) trustFile(name string) {
	if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
		name = path.Join(f.Home, rest)
	}
	if path.IsAbs(name) {
		f.Trust.Files = append(f.Trust.Files, name)
	}
}

// loginIn returns the header's value for the name and password in a URL, if it has any. A name alone may be a token.
func loginIn(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return In(u)
}

// In is loginIn for a URL that has been parsed.
func In(u *url.URL) string {
	if u.User == nil {
		return ""
	}
	password, _ := u.User.Password()
	return scheme("Basic", encode(u.User.Username()+":"+password))
}

// Basic returns the value of an Authorization header for a name and a password.
func Basic(name, password string) string {
	if password == "" {
		return ""
	}
	return scheme("Basic", encode(name+":"+password))
}

func encode(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func scheme(name, secret string) string {
	if secret == "" {
		return ""
	}
	return name + " " + secret
}
