// Package remote parses the addresses of git's remotes. It takes only the plain forms, which git, ssh and curl cannot
// read as naming another host.
package remote

import (
	"cmp"
	"errors"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

// Scheme is how a remote is reached.
type Scheme string

// The schemes.
const (
	Local Scheme = "file"
	SSH   Scheme = "ssh"
	HTTPS Scheme = "https"
	HTTP  Scheme = "http"
	Git   Scheme = "git"
)

// Address is where a remote is.
type Address struct {
	Scheme Scheme
	// User is ssh's alone. Host has no brackets.
	User, Host string
	// Port is 0 unless it is given.
	Port uint16
	// Path is what git would tell ssh's server, or open.
	Path string
}

const (
	hostName = `[A-Za-z0-9_][A-Za-z0-9._-]*`
	sshUser  = `(?:([A-Za-z0-9_][A-Za-z0-9._+@-]*)@)?`
	webUser  = `(?:([A-Za-z0-9._~+=:%-]*)@)?`
	// git looks for a host in brackets anywhere in an address.
	remotePath = `[^\[\]\x00-\x1f\x7f]*`
	afterUser  = `(` + hostName + `|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?(/` + remotePath + `)?$`
)

var (
	webURL   = text.LazyRegexp(`^(https?)://` + webUser + afterUser)
	otherURL = text.LazyRegexp(`^(ssh|git\+ssh|ssh\+git|git)://` + sshUser + afterUser)
	shortSSH = text.LazyRegexp(`^` + sshUser + `(` + hostName + `):([^:-]` + remotePath + `)$`)

	errUnusual = errors.New("it is no plain path, nor an address for ssh, https, http or git")

	usualPorts = map[Scheme]uint16{SSH: 22, HTTPS: 443, HTTP: 80, Git: 9418}
)

// Parse reads a value such as remote.NAME.url has.
func Parse(s string) (Address, error) {
	if name, ok := strings.CutPrefix(s, "file:///"); ok {
		name, err := url.PathUnescape(name)
		return Address{Scheme: Local, Path: "/" + name}, err
	}
	if strings.Contains(s, "://") {
		return parseURL(s)
	}
	first, _, _ := strings.Cut(s, "/")
	if !strings.Contains(first, ":") {
		if s == "" || s[0] == '-' || s[0] == '~' {
			return Address{}, errUnusual
		}
		return Address{Scheme: Local, Path: s}, nil
	}
	m := shortSSH().FindStringSubmatch(s)
	if m == nil {
		return Address{}, errUnusual
	}
	return Address{Scheme: SSH, User: m[1], Host: m[2], Path: fromHome(m[3])}, nil
}

func parseURL(s string) (Address, error) {
	m := webURL().FindStringSubmatch(s)
	if m == nil {
		m = otherURL().FindStringSubmatch(s)
	}
	if m == nil {
		return Address{}, errUnusual
	}
	port, badPort := strconv.ParseUint(cmp.Or(m[4], "0"), 10, 16)
	name, badPath := url.PathUnescape(m[5])
	if badPort != nil || badPath != nil || strings.ContainsAny(name, "[]") {
		return Address{}, errUnusual
	}
	a := Address{Scheme: Scheme(m[1]), Host: strings.Trim(m[3], "[]"), Port: uint16(port), Path: name}
	if strings.Contains(m[1], "ssh") {
		a.Scheme, a.User = SSH, m[2]
		a.Path = fromHome(name)
	}
	return a, nil
}

// fromHome takes the slash from before a ~, as git does.
func fromHome(name string) string {
	if strings.HasPrefix(name, "/~") {
		return name[1:]
	}
	return name
}

// PortOrUsual returns the port that is given, or else the scheme's own.
func (a Address) PortOrUsual() uint16 { return cmp.Or(a.Port, usualPorts[a.Scheme]) }

// Same reports whether two addresses name one repository, as forges see it.
func Same(one, other string) bool {
	spell := func(s string) string {
		a, _ := Parse(s) // two that are unusual count as the same
		return strings.ToLower(strings.TrimSuffix(a.Host, ".") + strings.TrimSuffix(path.Clean("/"+a.Path), ".git"))
	}
	return spell(one) == spell(other)
}

// WithoutLogin returns an address for http or https without its user and password, and any other as it is.
func WithoutLogin(s string) string { return webLogin().ReplaceAllString(s, "$1") }

var webLogin = text.LazyRegexp(`^(https?://)[^/]*@`)
