// Package hostgit does for a sandbox's git what takes the user's keys or credentials: it reaches the remotes that the
// workspace's repository had at the start, and signs. The daemon judges and records each call (calls.go), and a process
// of the user's makes it (main.go). Package gitlink is the other end, to which links.go leads git.
package hostgit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/hosttool"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

const (
	// maxCalls leaves room for the transfers that Git LFS makes at once.
	maxCalls  = 16
	maxTime   = 6 * time.Hour
	maxErrors = 1000 // bytes, which when escaped must fit in a trailer
)

var objectID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Calls judges, records and makes those of one sandbox.
type Calls struct {
	User api.User
	Site policy.Site
	// Policy returns the one in force.
	Policy  func() *policy.Policy
	Files   *userfs.Files
	Record  func(audit.Event)
	Cgroups cgroup.Calls
	// Alive ends with the sandbox, and takes its calls along.
	Alive context.Context

	running atomic.Int32
}

// Stream is the sandbox's end of a call.
type Stream struct {
	In  io.Reader
	Out io.Writer
	// Allowed is called before either is used.
	Allowed func()
}

// Call returns the status of a call that was allowed, and what it printed on stderr.
func (c *Calls) Call(ctx context.Context, call api.GitCall, stream Stream) (status int, errors string, _ error) {
	running := c.running.Add(1)
	defer c.running.Add(-1)
	j, facts := c.judge(call)
	if facts.Verdict == audit.Allow && running > maxCalls {
		refuse(&facts, fmt.Sprintf("%d calls are running already; this one can be made when one has ended.", maxCalls))
	}
	var env map[string]string
	if facts.Verdict == audit.Allow {
		var err error
		if env, err = userfs.Do(ctx, c.Files, c.environment); err != nil {
			refuse(&facts, err.Error())
		}
	}
	c.Record(audit.Event{Facts: facts})
	if facts.Verdict != audit.Allow {
		return 0, "", api.Forbidden.Errorf("git %s %s: %s", facts.Op, facts.Target, facts.Reason)
	}
	stream.Allowed()
	status, errors = c.run(ctx, j, env, stream)
	switch status {
	case 0:
		return status, errors, nil
	case statusRefused:
		refuse(&facts, strings.TrimSpace(errors))
	default:
		facts.Op, facts.Verdict = "exit", audit.Info
		facts.Reason = strings.TrimSpace(fmt.Sprintf("Its status was %d. %s", status, errors))
	}
	c.Record(audit.Event{Facts: facts})
	return status, errors, nil
}

// refuse is for what git.allow allows, and agentd itself does not.
func refuse(facts *audit.Facts, reason string) {
	d := policy.Guard("git", reason)
	detail := facts.Detail
	*facts = audit.Decided(facts.Kind, facts.Op, facts.Target, d)
	facts.Layer, facts.Detail = "daemon", detail
}

func (c *Calls) judge(call api.GitCall) (job, audit.Facts) {
	p := c.Policy()
	j := job{GitCall: call, Identity: p.GitAccess.Identity, Network: p.FixedNetwork()}
	if p.GitAccess.Dir != "" && p.GuardsGit(path.Join(p.GitAccess.Dir, "config")) {
		j.Dir = p.GitAccess.Dir // whose settings are the user's, but for harmless ones
	}
	i := slices.IndexFunc(p.GitAccess.Remotes, func(r policy.GitRemote) bool { return r.Name == call.Remote })
	target := call.Remote
	if call.Use == policy.GitSign {
		target = call.Format
	}
	facts := audit.Decided(audit.Tool, text.Clip(string(call.Use), 20), text.Clip(target, events.MaxTarget),
		p.Git(call.Use))
	facts.Layer, facts.Detail = "daemon", text.Clip(secret.Mask(call.URL), events.MaxTarget)
	isObject := call.Object != ""
	switch {
	case facts.Verdict != audit.Allow, call.Use == policy.GitSign:
	case i < 0:
		refuse(&facts, "Only the remotes that the workspace's repository had at the start can be reached so.")
	case isObject && (!objectID.MatchString(call.Object) || call.Size < 0):
		refuse(&facts, "This names no object of Git LFS.")
	default:
		j.Addresses = p.GitAccess.Remotes[i]
		if isObject {
			facts.Detail = "Git LFS object " + call.Object
		}
	}
	return j, facts
}

// environment fails if the sandbox could have the user's own settings name a program.
func (c *Calls) environment() (map[string]string, error) {
	p := c.Policy()
	for _, usual := range []string{"~/.gitconfig", "~/.config/git/config", "~/.ssh/config", "~/.gnupg/gpg.conf"} {
		if file := c.Site.Locate(usual); p.Changes(file) {
			return nil, steerable(file)
		}
	}
	return p.GitEnviron(c.Site), nil
}

// steerable is a file of the user's settings that the sandbox can change.
type steerable string

func (file steerable) Error() string {
	return "The sandbox can change " + string(file) + ", and so choose what would run outside. Protect that file."
}

func (c *Calls) run(ctx context.Context, j job, env map[string]string, stream Stream) (status int, errors string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unwatch := context.AfterFunc(c.Alive, cancel)
	defer unwatch()
	head, _ := json.Marshal(j) // its types always can be
	done := hosttool.Run(ctx, hosttool.Process{
		Tool: policy.Tool{Env: env, Timeout: maxTime, MaxLines: maxErrors, MaxBytes: maxErrors},
		Line: []string{"/proc/self/exe", Argument}, User: c.User,
		Stdin: io.MultiReader(bytes.NewReader(append(head, '\n')), stream.In), Stdout: stream.Out,
	}, c.Cgroups)
	for _, note := range done.Notes {
		if done.Status != 0 {
			done.Stderr = append(done.Stderr, text.Clip(note, 150)+"\n"...)
		}
	}
	return done.Status, secret.Mask(string(done.Stderr))
}
