package workflow

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/agentd/agentd/internal/api"
)

const (
	// jobVariable names, in later steps, the folder of the use that has set the job up.
	jobVariable    = "AGENTD_JOB"
	labelsVariable = "AGENTD_LABELS"
	// IDLabel tells a job's sandboxes from all others. The runner's own names are alike for all jobs of a matrix.
	IDLabel = "job-id"

	tempVariable = "RUNNER_TEMP"
	usePrefix    = "agentd-use-"
	useFile      = "use.json"
)

// runnerLabels are the labels whose values the runner has in variables.
var runnerLabels = []struct{ key, variable string }{
	{"repository", "GITHUB_REPOSITORY"}, {"run", "GITHUB_RUN_ID"}, {"attempt", "GITHUB_RUN_ATTEMPT"},
	{"job", "GITHUB_JOB"}, {"commit", "GITHUB_SHA"},
}

// Job is a set of sandboxes that get one report: all of a job that was set up, or else one script's.
type Job struct {
	ID, Folder string
	// Labels are written as $AGENTD_LABELS takes them.
	Labels string
}

func startJob(folder string) (Job, error) {
	j := Job{ID: strings.ToLower(rand.Text()[:12]), Folder: folder}
	j.Labels = IDLabel + "=" + j.ID
	for _, label := range runnerLabels {
		if text := os.Getenv(label.variable); text != "" {
			j.Labels += "," + label.key + "=" + url.PathEscape(text)
		}
	}
	return j, os.WriteFile(filepath.Join(folder, secretsFile), nil, 0o600)
}

// Use is one step that uses the action. It is kept in a folder, for its shims and for the job's end.
type Use struct {
	Inputs
	Job    Job
	Folder string
	// SetsUp says that it has no script.
	SetsUp bool
	// Action is the action's own folder. The rest is for a shim whose caller passes few variables on.
	Action, Temp, Socket string
}

// Begin reads the inputs of the step, and has the runner name its folder to the action's post step.
func Begin(action string) (u Use, err error) {
	u = Use{Action: action, Temp: os.Getenv(tempVariable), Socket: api.Socket()}
	u.SetsUp = strings.TrimSpace(Input("run")) == ""
	if u.Temp == "" {
		return u, errors.New("$" + tempVariable + " is not set; this command is for the GitHub Action")
	}
	if u.Inputs, err = readInputs(); err != nil {
		return u, err
	}
	if u.Folder, err = os.MkdirTemp(u.Temp, usePrefix); err != nil {
		return u, err
	}
	if u.Job, err = joinOrStartJob(u.Folder); err != nil {
		return u, err
	}
	record, _ := json.Marshal(u) // it has only text and switches
	if err := os.WriteFile(filepath.Join(u.Folder, useFile), record, 0o600); err != nil {
		return u, err
	}
	return u, set(stateFile, value{"use", u.Folder})
}

func joinOrStartJob(folder string) (Job, error) {
	if os.Getenv(jobVariable) == "" {
		return startJob(folder)
	}
	first, err := Load(os.Getenv(jobVariable))
	return first.Job, err
}

// Load reads what Begin has kept.
func Load(folder string) (u Use, _ error) {
	record, err := os.ReadFile(filepath.Join(folder, useFile))
	if err == nil {
		err = json.Unmarshal(record, &u)
	}
	if err != nil {
		return u, fmt.Errorf("the job's set-up is lost: %w; let no step empty $%s", err, tempVariable)
	}
	return u, nil
}

// OwnsJob reports whether the job's report and its end are up to this use.
func (u Use) OwnsJob() bool { return u.Job.Folder == u.Folder }

// labels returns the step's own, and then the job's, which so have the last word.
func (u Use) labels() string {
	own := strings.TrimSuffix(os.Getenv(labelsVariable), u.Job.Labels)
	return strings.TrimPrefix(strings.TrimSuffix(own, ",")+","+u.Job.Labels, ",")
}
