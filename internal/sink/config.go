package sink

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

// Config is one entry of the daemon's `sinks`.
type Config struct {
	Type string `yaml:"type"`
	// Name defaults to the type. The cursor is saved under it.
	Name    string `yaml:"name"`
	Format  string `yaml:"format"`
	Address string `yaml:"address"`
}

// Keys lists an entry's keys, for the error about an unknown one.
const Keys = "type, name, format and address"

// Plan is a list of sinks that are ready to start.
type Plan struct{ sinks []spec }

type spec struct {
	name string
	open func() transport
}

// Prepare checks the entries and reads the files that they name, relative to dir. It starts nothing.
func Prepare(configs []Config, dir string) (*Plan, error) {
	p := new(Plan)
	for i, c := range configs {
		name := cmp.Or(c.Name, c.Type)
		open, err := c.prepare(dir)
		if err == nil && slices.ContainsFunc(p.sinks, func(s spec) bool { return s.name == name }) {
			err = errors.New("an earlier sink has that name; give each a name of its own")
		}
		if err != nil {
			return nil, fmt.Errorf("sink %d (%q): %w", i+1, name, err)
		}
		p.sinks = append(p.sinks, spec{name, open})
	}
	return p, nil
}

func (c *Config) prepare(dir string) (func() transport, error) {
	if c.Name != "" && !regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,63}$`).MatchString(c.Name) {
		return nil, errors.New(`the name is not fit for a file; use up to 64 letters, digits, "_", "." and "-", starting with a letter or digit`)
	}
	f := map[string]format{"": asLogged, "json": asLogged}[c.Format]
	if f == nil {
		return nil, fmt.Errorf("unknown format %q; use json", c.Format)
	}
	switch c.Type {
	case "journald":
		return prepareJournald(c, dir, f)
	}
	return nil, fmt.Errorf("unknown type %q; use journald", c.Type)
}
