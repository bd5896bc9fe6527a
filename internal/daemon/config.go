package daemon

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// DefaultConfig is read if it exists and no other file is named.
const DefaultConfig = "/etc/agentd/agentd.yaml"

type config struct {
	// Version may be left out, and then is 1.
	Version int `yaml:"version"`
	// Baseline is a policy file, relative to the config's folder.
	Baseline string `yaml:"baseline"`
	// Quotas hold for each user other than root.
	Quotas struct {
		Sandboxes int `yaml:"sandboxes"`
		Requests  int `yaml:"requests"` // a second
	} `yaml:"quotas"`
}

func readConfig(named string) (config, error) {
	c := config{Version: 1}
	c.Quotas.Sandboxes, c.Quotas.Requests = 1024, 2000
	path, err := filepath.Abs(cmp.Or(named, DefaultConfig))
	if err != nil {
		return c, err
	}
	text, err := os.ReadFile(path)
	if named == "" && errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, fmt.Errorf("read the config: %w", err)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && len(bytes.TrimSpace(text)) == 0 {
		return c, fmt.Errorf(`%s is empty, as a failed copy would leave it; write "version: 1" for the defaults`, path)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); err != nil && !errors.Is(err, io.EOF) {
		return c, configError(path, err)
	}
	// A template whose variable was not set must not quietly lift the baseline.
	var keys map[string]yaml.Node
	if err := yaml.Unmarshal(text, &keys); err != nil {
		return c, configError(path, err)
	} else if value, named := keys["baseline"]; named && c.Baseline == "" {
		return c, fmt.Errorf("%s:%d: the baseline is empty; name a policy file, or remove the key", path, value.Line)
	}
	var more yaml.Node
	switch {
	case !errors.Is(decoder.Decode(&more), io.EOF):
		return c, fmt.Errorf(`%s: it holds a second document; remove the "---"`, path)
	case c.Version != 1:
		return c, fmt.Errorf("%s: this agentd reads version 1, not %d; upgrade it", path, c.Version)
	case c.Quotas.Sandboxes < 1 || c.Quotas.Requests < 1 || max(c.Quotas.Sandboxes, c.Quotas.Requests) > 1e9:
		return c, fmt.Errorf("%s: a quota must be from 1 to 1000000000; remove it for the default", path)
	case c.Baseline != "" && !filepath.IsAbs(c.Baseline):
		c.Baseline = filepath.Join(filepath.Dir(path), c.Baseline)
	}
	return c, nil
}

// configError words the library's first complaint as FILE:LINE, without Go's names in it.
func configError(path string, err error) error {
	m := regexp.MustCompile(`line (\d+): (.*)`).FindStringSubmatch(err.Error())
	if m == nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	const keys = "the keys are version, baseline (a file's path) and quotas, which holds the numbers sandboxes and requests"
	if field := regexp.MustCompile(`^field (.*) not found in type`).FindStringSubmatch(m[2]); field != nil {
		return fmt.Errorf("%s:%s: unknown key %q; %s", path, m[1], field[1], keys)
	} else if regexp.MustCompile(`^cannot unmarshal`).MatchString(m[2]) {
		return fmt.Errorf("%s:%s: a value of the wrong kind; %s", path, m[1], keys)
	}
	return fmt.Errorf("%s:%s: %s", path, m[1], m[2])
}
