package sink

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Config is one entry of the daemon's `sinks`.
type Config struct {
	Type string `yaml:"type"`
	// Name defaults to the type. The cursor is saved under it.
	Name    string `yaml:"name"`
	Format  string `yaml:"format"`
	Address string `yaml:"address"`
	// Filter is nil for a sink that takes every record.
	Filter *Filter `yaml:"filter"`
	// These are for syslog and otlp.
	TLS     TLS `yaml:"tls"`
	MaxSize int `yaml:"max_size"`
	// These are for otlp.
	Headers     map[string]string `yaml:"headers"`
	HeadersFile string            `yaml:"headers_file"`
	Compression string            `yaml:"compression"`
}

// Plan is a list of sinks that are ready to start.
type Plan struct{ sinks []spec }

type spec struct {
	name   string
	out    transport
	filter *Filter
}

// Prepare checks the entries and reads the files that they name, relative to dir. It starts nothing.
func Prepare(configs []Config, dir string) (*Plan, error) {
	p := new(Plan)
	for i, c := range configs {
		name := cmp.Or(c.Name, c.Type)
		out, err := c.prepare(dir)
		if err == nil && slices.ContainsFunc(p.sinks, func(s spec) bool { return s.name == name }) {
			err = errors.New("an earlier sink has that name; give each a name of its own")
		}
		if err != nil {
			return nil, fmt.Errorf("sink %d (%q): %w", i+1, name, err)
		}
		p.sinks = append(p.sinks, spec{name, out, c.Filter})
	}
	return p, nil
}

var (
	formats = map[string]format{"": asLogged, "json": asLogged, "ocsf": asOCSF}
	types   = map[string]func(c *Config, dir string, f format) (transport, error){
		"journald": prepareJournald, "syslog": prepareSyslog, "otlp": prepareOTLP,
	}
)

func (c *Config) prepare(dir string) (transport, error) {
	if c.Name != "" && !regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,63}$`).MatchString(c.Name) {
		return nil, errors.New(`the name is not fit for a file; ` +
			`use up to 64 letters, digits, "_", "." and "-", starting with a letter or digit`)
	}
	f := formats[c.Format]
	if f == nil {
		return nil, fmt.Errorf("unknown format %q; use json or ocsf", c.Format)
	}
	if err := c.Filter.check(); err != nil {
		return nil, err
	}
	prepare := types[c.Type]
	switch {
	case prepare == nil:
		return nil, fmt.Errorf("unknown type %q; use journald, syslog or otlp", c.Type)
	case c.Type != "otlp" && (c.Headers != nil || c.HeadersFile != "" || c.Compression != ""):
		return nil, errors.New("headers, headers_file and compression are for otlp; remove them")
	case c.Type == "journald" && (c.TLS != TLS{} || c.MaxSize != 0):
		return nil, errors.New("tls and max_size are for syslog and otlp; remove them")
	case c.MaxSize != 0 && c.MaxSize < minSize:
		return nil, fmt.Errorf("a max_size of %d leaves no room for a record; make it at least %d", c.MaxSize, minSize)
	}
	return prepare(c, dir, f)
}

// minSize is what RFC 5425 has every receiver take.
const minSize = 2048

// address parses the address, whose scheme is one of two. Errors do not repeat it, as it may hold a secret.
func (c *Config) address(plain, secure, example string) (*url.URL, error) {
	u, err := url.Parse(c.Address)
	if err != nil || u.Scheme != plain && u.Scheme != secure || u.Hostname() == "" || u.Fragment != "" {
		return nil, fmt.Errorf("the address must be a URL that starts with %s:// or %s://, such as %s",
			secure, plain, example)
	}
	port, _ := strconv.Atoi(cmp.Or(u.Port(), "1"))
	switch {
	case port < 1 || port > math.MaxUint16:
		return nil, errors.New("the address's port must be from 1 to 65535")
	case u.User != nil:
		return nil, errors.New(
			"the address holds a user or a password; use a client certificate, or for otlp headers_file")
	case u.Scheme == plain && c.TLS != TLS{}:
		return nil, fmt.Errorf("tls is set, but %s:// is not encrypted; use %s://", plain, secure)
	}
	return u, nil
}

// maxFile bounds a file that an entry names; the system's list of CAs is far smaller.
const maxFile = 4 << 20

// readFile refuses a pipe or a device, which would hang a reload, and a secret that all can read.
func readFile(dir, name, key string, secret bool) ([]byte, error) {
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", key, err)
	case !info.Mode().IsRegular() || info.Size() > maxFile:
		return nil, fmt.Errorf("%s %s is not a regular file of at most 4 MiB; name one that is", key, name)
	case secret && info.Mode()&0o004 != 0:
		return nil, fmt.Errorf("every user can read %s %s; give it mode 600", key, name)
	}
	return os.ReadFile(name)
}
