package daemon

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/audit/sink"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/cmdline"
	"github.com/agentd/agentd/internal/daemon/layers"
	"github.com/agentd/agentd/internal/daemon/sandbox"
	"github.com/agentd/agentd/internal/text/units"
	"github.com/agentd/agentd/internal/text/yamlerr"
	"github.com/agentd/agentd/policy"
)

// configFile is the config as it is written. A key that is there with no value is a node.
type configFile struct {
	Version  int          `yaml:"version"`
	Baseline yaml.Node    `yaml:"baseline"`
	Defaults yaml.Node    `yaml:"defaults"`
	Agents   []agentEntry `yaml:"agents"`
	Quotas   struct {
		Sandboxes int `yaml:"sandboxes"`
		Requests  int `yaml:"requests"`
	} `yaml:"quotas"`
	Retention struct {
		Size yaml.Node `yaml:"size"`
		Age  yaml.Node `yaml:"age"`
	} `yaml:"retention"`
	Caches struct {
		Size yaml.Node `yaml:"size"`
		Age  yaml.Node `yaml:"age"`
	} `yaml:"caches"`
	Checkpoints struct {
		Size yaml.Node `yaml:"size"`
		Age  yaml.Node `yaml:"age"`
	} `yaml:"checkpoints"`
	Metrics struct {
		Listen yaml.Node `yaml:"listen"`
	} `yaml:"metrics"`
	Sinks []sink.Config `yaml:"sinks"`
}

// config has been checked whole, with every file that it names.
type config struct {
	file         string // that it was read from, if any
	organisation sandbox.Organisation
	agents       *policy.Agents
	// The quotas hold for each user other than root. Requests are a second's.
	sandboxes, requests int
	retention           store.Retention
	caches, checkpoints layers.Bounds
	metrics             string // an address, or "" for none
	sinks               *sink.Plan
}

func readConfig(named string) (config, error) {
	path, err := filepath.Abs(cmp.Or(named, cmdline.DefaultConfig))
	if err != nil {
		return config{}, err
	}
	f := configFile{Version: 1}
	f.Quotas.Sandboxes, f.Quotas.Requests = 1024, 2000
	// A symlink that leads nowhere is a config that cannot be read, and not the lack of one.
	if _, err := os.Lstat(path); named == "" && errors.Is(err, fs.ErrNotExist) {
		return f.check(path)
	}
	if err := f.decode(path); err != nil {
		return config{}, err
	}
	c, err := f.check(path)
	c.file = path
	return c, err
}

func (f *configFile) decode(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the config: %w", err)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && len(bytes.TrimSpace(text)) == 0 {
		return fmt.Errorf(`%s is empty, as a failed copy would leave it; write "version: 1" for the defaults`, path)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(f); err != nil && !errors.Is(err, io.EOF) {
		return configError(path, text, err)
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return fmt.Errorf(`%s: it holds a second document; remove the "---"`, path)
	}
	var written struct{ Sinks, Quotas, Agents yaml.Node }
	if err := yaml.Unmarshal(text, &written); err != nil {
		return configError(path, text, err)
	}
	if line := emptyWithin(&written.Sinks, &written.Quotas, &written.Agents); line != 0 {
		return fmt.Errorf("%s:%d: a value is empty; give one, or remove its key", path, line)
	}
	return nil
}

// emptyWithin returns the line of a value beneath the nodes that is empty, or 0. An empty tls.ca would trust
// the system's authorities.
func emptyWithin(nodes ...*yaml.Node) int {
	for _, n := range nodes {
		for _, child := range n.Content {
			if child.Kind == yaml.ScalarNode && (child.Value == "" || child.Tag == "!!null") {
				return child.Line
			}
			if line := emptyWithin(child); line != 0 {
				return line
			}
		}
	}
	return 0
}

func (f *configFile) check(path string) (c config, err error) {
	c = config{sandboxes: f.Quotas.Sandboxes, requests: f.Quotas.Requests}
	c.retention = store.Retention{Size: 1 << 30, Age: 90 * 24 * time.Hour}
	c.caches = layers.Bounds{Size: 10 << 30, Age: 30 * 24 * time.Hour}
	c.checkpoints = layers.Bounds{Size: 20 << 30, Age: 14 * 24 * time.Hour}
	switch {
	case f.Version != 1:
		return c, fmt.Errorf("%s: this agentd reads version 1, not %d; upgrade it", path, f.Version)
	case c.sandboxes < 1 || c.requests < 1 || max(c.sandboxes, c.requests) > 1e9:
		return c, fmt.Errorf("%s: a quota must be from 1 to 1000000000; remove it for the default", path)
	}
	var baseline, defaults string
	for _, key := range []struct {
		name, wants string
		node        *yaml.Node
		read        func(string) bool
	}{
		{"baseline", "a policy file's path", &f.Baseline, pathInto(&baseline, filepath.Dir(path))},
		{"defaults", "a policy file's path", &f.Defaults, pathInto(&defaults, filepath.Dir(path))},
		{"retention.size", wantsSize, &f.Retention.Size, sizeInto(&c.retention.Size)},
		{"retention.age", wantsAge, &f.Retention.Age, ageInto(&c.retention.Age)},
		{"caches.size", wantsSize, &f.Caches.Size, sizeInto(&c.caches.Size)},
		{"caches.age", wantsAge, &f.Caches.Age, ageInto(&c.caches.Age)},
		{"checkpoints.size", wantsSize, &f.Checkpoints.Size, sizeInto(&c.checkpoints.Size)},
		{"checkpoints.age", wantsAge, &f.Checkpoints.Age, ageInto(&c.checkpoints.Age)},
		{"metrics.listen", "an address and a port, such as 127.0.0.1:9464", &f.Metrics.Listen, func(s string) bool {
			_, port, _ := net.SplitHostPort(s)
			number, err := strconv.ParseUint(port, 10, 16)
			c.metrics = s
			return err == nil && number > 0
		}},
	} {
		var value string
		switch at := fmt.Sprintf("%s:%d: %s", path, key.node.Line, key.name); {
		case key.node.IsZero():
		case key.node.Decode(&value) != nil:
			return c, fmt.Errorf("%s is of the wrong kind; it takes %s", at, key.wants)
		case value == "": // a template whose variable was not set must not quietly lift the baseline
			return c, fmt.Errorf("%s is empty; give %s, or remove the key", at, key.wants)
		case !key.read(value):
			return c, fmt.Errorf("%s cannot be %q; give %s", at, value, key.wants)
		}
	}
	if c.organisation, err = sandbox.NewOrganisation(baseline, defaults); err != nil {
		return c, err
	}
	if c.agents, err = compileAgents(f.Agents); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	if c.sinks, err = sink.Prepare(f.Sinks, filepath.Dir(path)); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// What a bound takes. "unlimited" is read as 0.
const (
	wantsSize = `a size of 1MiB or more, or "unlimited"`
	wantsAge  = `a time such as 12h or 90d, or "unlimited"`
)

// pathInto takes a path that may be relative to folder.
func pathInto(path *string, folder string) func(string) bool {
	return func(s string) bool {
		*path = s
		if !filepath.IsAbs(s) {
			*path = filepath.Join(folder, s)
		}
		return true
	}
}

func sizeInto(size *int64) func(string) bool {
	return func(s string) (ok bool) {
		*size, ok = units.Size(s)
		return ok || s == "unlimited"
	}
}

func ageInto(age *time.Duration) func(string) bool {
	return func(s string) (ok bool) {
		*age, ok = units.Duration(s)
		return ok && *age > 0 || s == "unlimited"
	}
}

var kindsOfValue = map[string]string{"int": "a whole number", "string": "a single value", "bool": "true or false"}

// configError words the library's first complaint as FILE:LINE, without Go's names in it.
func configError(path string, text []byte, err error) error {
	if _, parsed := errors.AsType[*yaml.TypeError](err); !parsed {
		line, message := yamlerr.Describe(err, string(text))
		return fmt.Errorf("%s:%d: %s", path, line, message)
	}
	m := regexp.MustCompile(`line (\d+): (.*)`).FindStringSubmatch(err.Error())
	if m == nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if field := regexp.MustCompile(`^field (.*) not found in type (.*)`).FindStringSubmatch(m[2]); field != nil {
		keys := keysOf(reflect.TypeFor[configFile](), field[2])
		return fmt.Errorf("%s:%s: unknown key %q; the keys here are %s", path, m[1], field[1], strings.Join(keys, ", "))
	}
	if kind := regexp.MustCompile("^cannot unmarshal .* into (.*)").FindStringSubmatch(m[2]); kind != nil {
		wanted := kindsOfValue[kind[1]]
		if strings.HasPrefix(kind[1], "[]") {
			wanted = "a list"
		}
		return fmt.Errorf("%s:%s: a value of the wrong kind; give %s", path, m[1], cmp.Or(wanted, "keys with values"))
	}
	return fmt.Errorf("%s:%s: %s", path, m[1], m[2])
}

// keysOf finds the struct of this name within t, and returns its keys.
func keysOf(t reflect.Type, name string) (keys []string) {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[yaml.Node]() {
		return nil
	}
	for field := range t.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && t.String() == name {
			keys = append(keys, key)
		} else if within := keysOf(field.Type, name); key != "" && within != nil {
			return within
		}
	}
	return keys
}
