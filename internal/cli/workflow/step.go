package workflow

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// maxOutputs is what GitHub allows a whole job.
const maxOutputs = 1 << 20

const (
	setsUpSteps = "This would set up later steps, which are not confined. Return an output with $GITHUB_OUTPUT."
	runsLater   = "The action runs this outside the sandbox, later in the job."
	holdsToken  = "This holds the checkout's token. For git to work, check out with persist-credentials: false."
)

// credentialsPrefix starts the name of the file that actions/checkout has git include.
const credentialsPrefix = "git-credentials-"

// closedFiles are the runner's files that a sandbox has no use of.
var closedFiles = []string{envFile, pathFile, stateFile, summaryFile}

// Step is one sandbox's share of the runner. In place of the runner's files it is given stand-ins.
type Step struct {
	Use
	folder string
	// outputs is held open, so that nothing which the sandbox puts at its name is ever read.
	outputs *os.File
	// real has the runner's files, by variable.
	real map[string]string
}

// Enter prepares a sandbox, and changes this process's environment into the one that it is to have.
func (u Use) Enter() (s *Step, err error) {
	s = &Step{Use: u, real: map[string]string{}}
	if s.folder, err = os.MkdirTemp(u.Temp, "agentd-step-"); err != nil {
		return nil, err
	}
	if err := os.Mkdir(filepath.Dir(s.standIn(outputFile)), 0o700); err != nil {
		return nil, err
	}
	for _, variable := range append(closedFiles, outputFile) {
		if name := os.Getenv(variable); name != "" {
			s.real[variable] = name
		}
		err = errors.Join(err, os.WriteFile(s.standIn(variable), nil, 0o600), os.Setenv(variable, s.standIn(variable)))
	}
	// The runner gives this to actions, and not to scripts. It can fill the caches of other runs.
	err = errors.Join(err, os.Unsetenv("ACTIONS_RUNTIME_TOKEN"), LeaveShims(),
		os.Setenv(labelsVariable, u.labels()), os.Setenv(api.SocketVariable, u.Socket))
	if err != nil {
		return nil, err
	}
	s.outputs, err = os.Open(s.standIn(outputFile))
	return s, err
}

func (s *Step) standIn(variable string) string {
	if variable == outputFile {
		return filepath.Join(s.folder, "writable", variable)
	}
	return filepath.Join(s.folder, variable)
}

// Command returns the one that runs a script. As an argument, the script would bring its secrets into the log.
func (s *Step) Command(script string) ([]string, error) {
	name := filepath.Join(s.folder, "script")
	return []string{"bash", "--noprofile", "--norc", "-eo", "pipefail", name}, os.WriteFile(name, []byte(script), 0o600)
}

type restriction struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// addition is the policy that joins the user's.
type addition struct {
	Version int `json:"version"`
	Files   struct {
		Scratch []string      `json:"scratch"`
		Read    []string      `json:"read"`
		Write   []string      `json:"write"`
		Protect []restriction `json:"protect"`
		Deny    []restriction `json:"deny"`
	} `json:"files"`
}

// Exposes reports whether a policy that the step was added to lets the real temporary folder be read, as it does for a
// runner in /opt.
func (s *Step) Exposes(p *policy.Policy) bool {
	name := filepath.Join(glob.Resolve(s.Temp), credentialsPrefix+"any.config")
	return p.Shows(name) || !p.Covered(name) && p.MayRead(name)
}

// AddTo has a policy allow what a step needs, and keep it from the later ones. The secrets in the temporary folder are
// denied only if they are exposed, since that slows every read.
func (s *Step) AddTo(spec *policy.Spec, exposed bool) {
	a := addition{Version: 1}
	a.Files.Deny = []restriction{}
	if exposed {
		a.Files.Deny = []restriction{
			{glob.Escape(s.Temp) + "/" + credentialsPrefix + "*", holdsToken},
			{glob.Escape(s.Temp) + "/" + usePrefix + "*/" + secretsFile, "This holds the secrets that were masked."},
		}
	}
	// This hides the credentials that actions/checkout keeps there. git passes over a missing file, not a refused one.
	a.Files.Scratch = []string{glob.Escape(s.Temp)}
	a.Files.Write = []string{glob.Escape(filepath.Dir(s.standIn(outputFile)))}
	for _, name := range []string{s.folder, os.Getenv("GITHUB_EVENT_PATH"), os.Getenv("RUNNER_TOOL_CACHE")} {
		if _, err := os.Stat(name); err == nil {
			a.Files.Read = append(a.Files.Read, glob.Escape(name))
		}
	}
	protect := func(pattern, reason string) {
		if entry := (restriction{pattern, reason}); !slices.Contains(a.Files.Protect, entry) {
			a.Files.Protect = append(a.Files.Protect, entry)
		}
	}
	for _, variable := range append(closedFiles, outputFile) {
		if variable != outputFile {
			protect(glob.Escape(s.standIn(variable)), setsUpSteps)
		}
		if name := s.real[variable]; name != "" {
			protect(glob.Escape(s.withLaterFiles(name)), setsUpSteps)
		}
	}
	protect(glob.Escape(s.Temp)+"/"+usePrefix+"*", runsLater)
	// With "uses: ./" these lie in the workspace.
	protect(glob.Escape(s.Action)+"/action.{yml,yaml}", runsLater)
	protect(glob.Escape(s.Action)+"/packaging/ci", runsLater)
	text, _ := json.Marshal(a) // it has only text
	spec.Add("github-action", string(text))
}

// withLaterFiles returns the folder of a runner's file, where those of later steps will be, if it is kept for those.
func (s *Step) withLaterFiles(name string) string {
	folder := filepath.Dir(name)
	if glob.Within(s.Temp, folder) || glob.Within(s.Workspace, folder) {
		return name
	}
	return folder
}

// Leave hands the sandbox's outputs to the runner, and gives this process the runner's files back.
func (s *Step) Leave(warn func(format string, args ...any)) (err error) {
	for variable, name := range s.real {
		err = errors.Join(err, os.Setenv(variable, name))
	}
	return errors.Join(err, s.returnOutputs(warn), s.outputs.Close(), os.RemoveAll(s.folder))
}

func (s *Step) returnOutputs(warn func(format string, args ...any)) error {
	written, err := io.ReadAll(io.LimitReader(s.outputs, maxOutputs+1))
	switch {
	case err != nil || len(written) == 0:
		return err
	case len(written) > maxOutputs:
		return fmt.Errorf("the sandbox's outputs are over %d MiB; leave large results in the workspace", maxOutputs>>20)
	case s.real[outputFile] == "":
		return errors.New("the sandbox has set outputs, but $" + outputFile + " was not passed on to the agent's shim")
	}
	values, err := parseValues(string(written))
	if err != nil {
		return fmt.Errorf("no output is set, since in the sandbox's $%s %w", outputFile, err)
	}
	before, err := os.ReadFile(s.real[outputFile])
	if err != nil {
		return err
	}
	taken, _ := parseValues(string(before)) // the runner will complain of those
	for _, t := range taken {
		count := len(values)
		values = slices.DeleteFunc(values, func(v value) bool { return strings.EqualFold(v.name, t.name) })
		if len(values) < count {
			warn("the step has set the output %s already, and the sandbox cannot replace it", t.name)
		}
	}
	return set(outputFile, values...)
}
