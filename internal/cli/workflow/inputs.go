package workflow

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Inputs are those of action.yml that say how to confine. Their paths are absolute.
type Inputs struct {
	Workspace, Policy              string
	Profiles, Hosts                []string
	AuditOnly, Draft, FailOnDenial bool
}

// Input returns one that the runner has given to the action.
func Input(name string) string { return os.Getenv("INPUT_" + strings.ToUpper(name)) }

func readInputs() (in Inputs, err error) {
	in.Profiles = strings.Fields(Input("profile"))
	in.Hosts = strings.Fields(Input("allow-hosts"))
	if in.Workspace, err = filepath.Abs(cmp.Or(Input("working-directory"), ".")); err != nil {
		return in, err
	}
	if info, err := os.Stat(in.Workspace); err != nil || !info.IsDir() {
		return in, fmt.Errorf("the input 'working-directory', %s, is no folder; make it first", in.Workspace)
	}
	in.Policy = Input("policy")
	if in.Policy != "" && !filepath.IsAbs(in.Policy) {
		in.Policy = filepath.Join(in.Workspace, in.Policy)
	}
	switches := map[string]*bool{"audit-only": &in.AuditOnly, "draft": &in.Draft, "fail-on-denial": &in.FailOnDenial}
	for name, on := range switches {
		switch strings.TrimSpace(Input(name)) {
		case "true":
			*on = true
		case "false", "":
		default:
			return in, fmt.Errorf("the input '%s' must be true or false", name)
		}
	}
	return in, nil
}

// ForgetInputs keeps the action's own out of its script's environment.
func ForgetInputs() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "INPUT_") {
			_ = os.Unsetenv(name) // it cannot fail on Linux
		}
	}
}
