package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/advise/report"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/cli/agent"
	"github.com/agentd/agentd/internal/cli/workflow"
)

// githubPost runs at the job's end, for each use of the action, the last one first.
func githubPost(folder string) error {
	use, err := workflow.Load(folder)
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder) //nolint:errcheck // the runner empties its temporary folder too
	if !use.OwnsJob() {
		return nil
	}
	client, err := connect()
	if err != nil {
		return err
	}
	err = killSandboxes(client, use.Job)
	if use.SetsUp {
		warnOfBypasses()
		summarize(use)
	}
	return errors.Join(err, discardChanges(client, use.Job))
}

func eventsOf(job workflow.Job) audit.Filter {
	labels, _ := audit.NewLabels(map[string]string{workflow.IDLabel: job.ID}) // it has only letters and digits
	return audit.Filter{Labels: labels}
}

func killSandboxes(client *api.Client, job workflow.Job) error {
	running, err := client.Sandboxes()
	for _, sandbox := range running {
		if sandbox.Labels.Map()[workflow.IDLabel] != job.ID {
			continue
		}
		if _, failure := client.Kill(sandbox.ID); !api.NotFound.Is(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// discardChanges is for runners that outlast a job, where drafts would be kept for ever.
func discardChanges(client *api.Client, job workflow.Job) error {
	ours := map[string]bool{}
	filter := eventsOf(job)
	filter.Kind = audit.Lifecycle
	if err := client.EachEvent(filter, func(e *audit.Event) { ours[e.Sandbox.ID] = true }); err != nil {
		return err
	}
	all, err := client.AllChanges()
	for _, changes := range all {
		if !ours[changes.ID] {
			continue
		}
		if _, failure := client.Discard(changes.ID); !api.NotFound.Is(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func warnOfBypasses() {
	for _, name := range agent.Names() {
		if program, found := workflow.Bypass(name); found {
			workflow.Annotate("warning", fmt.Sprintf("a later step put %s before its shim on the PATH, so it may "+
				"have run unconfined; install it before the step that sets agentd up", program))
		}
	}
}

// summarize adds the report on a use's job to the summary. A failure leaves the step's result as it is.
func summarize(use workflow.Use) {
	page, err := jobReport(use)
	switch {
	case err == nil:
		err = workflow.Summarize(page)
	case api.NotFound.Is(err) && use.SetsUp:
		workflow.Annotate("warning", "nothing in this job was confined; "+
			"if a step starts an agent by its path, give it the shim's, which is an output of the set-up")
		err = workflow.Summarize("### No sandbox\n\nNothing in this job was confined.\n")
	case api.NotFound.Is(err): // the step has said why its script was not started
		return
	}
	if err != nil {
		workflow.Annotate("warning", "no report could be made: "+err.Error())
	}
}

func jobReport(use workflow.Use) (string, error) {
	client, err := connect()
	if err != nil {
		return "", err
	}
	secrets := use.Job.Secrets()
	if secrets.Incomplete {
		workflow.Annotate("warning", "too many masks were asked for to keep them all, so the report hides every name")
	}
	r, err := readReport(client, eventsOf(use.Job), func(e *audit.Event) {
		e.Rule = secrets.Mask(e.Rule)
		for _, field := range e.Texts() {
			*field = secrets.Mask(*field)
		}
	})
	if err != nil {
		return "", err
	}
	r.Several = use.SetsUp
	return r.Render(report.Formats["markdown"]), nil
}
