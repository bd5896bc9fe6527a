package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/network"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/policy"
)

// format is raised when an older daemon could misread a record or the requests beside it. A daemon reads
// every earlier format; see migrate.go.
const format = 4

// Record is all that the next daemon needs to take a sandbox over.
type Record struct {
	Format    int         `json:"format"`
	ID        string      `json:"id"`
	Name      string      `json:"name,omitempty"`
	User      api.User    `json:"owner"`
	Workspace string      `json:"workspace"`
	Command   []string    `json:"command"`
	Created   time.Time   `json:"created"`
	Engine    engine.Name `json:"engine"`
	// Labels are in each of its events.
	Labels audit.Labels `json:"labels,omitzero"`
	// Main is the command of `run`, with whose end the sandbox ends.
	Main *Process `json:"main,omitempty"`
	// Origin is set for a tree that was attached under systemd.
	Origin *Origin `json:"origin,omitempty"`
	// Container is set for a sandbox inside one.
	Container Container `json:"container,omitzero"`
	// Log is where its events start.
	Log      store.Position   `json:"log"`
	Limiters []cgroup.Limiter `json:"limiters,omitempty"`
	// Terms are what its broker understands. That stays the one it started with, through upgrades.
	Terms policy.Terms `json:"terms,omitempty"`
	// Site is what the policy's paths are relative to.
	Site policy.Site `json:"site"`
	// Keeps says whether it has a draft or a checkpoint.
	Keeps api.Keeping `json:"keeps,omitempty"`
	// Overlays name the layers that its view has mounted.
	Overlays []string `json:"overlays,omitempty"`
	// Routes are the credentials that its proxy serves. Their values are only in that process.
	Routes []Route `json:"routes,omitempty"`
	// Registries are the private ones that its proxy serves.
	Registries Registries `json:"registries,omitzero"`
	// Onward is its way to the caller's own proxies, whose passwords are only in its proxy's process.
	Onward network.Onward `json:"onward,omitzero"`
	// Upstreams are the hosts and ports of those proxies.
	Upstreams []string `json:"upstreams,omitempty"`
	// Withheld are the variables of the optional credentials that it started without.
	Withheld []string `json:"withheld,omitempty"`

	// The rest can change while the sandbox runs.

	Plan  broker.Plan   `json:"plan"`
	Rules *policy.Rules `json:"policy"`
	// Digests are of the policy as it was written.
	Digests policy.Digests `json:"digests"`
	Change  *Change        `json:"change,omitempty"`
}

// Process names a process across the reuse of its number.
type Process struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started"`
}

// Origin is the unit that an attached tree came from, and the tether that stands in for it there.
type Origin struct {
	Unit   string  `json:"unit"`
	Tether Process `json:"tether"`
}

// Route is a credential that the sandbox's proxy serves. One in place has only Env.
type Route struct {
	Env    string `json:"env"`
	URLEnv string `json:"url_env"`
	Port   uint16 `json:"port"`
}

// Registries is what leads a sandbox's tools to its proxy.
type Registries struct {
	Diversions []network.Diversion `json:"diversions"`
	// Variables are set for each command.
	Variables map[string]string `json:"variables,omitempty"`
	// JavaStore is the file of certificates for Java, unless no registry has TLS.
	JavaStore string `json:"java_store,omitempty"`
}

// HasTLS reports whether the sandbox must trust its proxy's certificate.
func (r Registries) HasTLS() bool {
	return slices.ContainsFunc(r.Diversions, func(d network.Diversion) bool { return d.TLS })
}

// HasProxy reports whether the sandbox has credentials, private registries or a way to the caller's proxies.
func (r *Record) HasProxy() bool {
	return len(r.Routes) > 0 || len(r.Registries.Diversions) > 0 || len(r.Onward.Variables) > 0
}

// Change is a new policy on its way into force. It stays in the record until it has arrived, so that
// the next daemon can finish what a crash cut short.
type Change struct {
	Rules   *policy.Rules  `json:"policy"`
	Digests policy.Digests `json:"digests"`
	// These are for its event.
	By      audit.Actor    `json:"by"`
	Op      string         `json:"op"`
	Target  string         `json:"target,omitempty"`
	Reason  string         `json:"reason,omitempty"`
	Sources []audit.Source `json:"sources,omitempty"`
}

// Owner returns the sandbox as its events name it.
func (r *Record) Owner() audit.Sandbox {
	return audit.Sandbox{
		ID: r.ID, Name: r.Name, UID: r.User.UID, Container: r.Container.ID, User: r.User.Name, Labels: r.Labels,
	}
}

// Save replaces a record.
func (f *Folder) Save(r *Record) error {
	r.Format = format
	return WriteJSON(f.record(r.ID), r)
}

// WriteJSON replaces a file of a sandbox in one step. It is not synced: it means nothing after a reboot.
func WriteJSON[T any](name string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(name+".new", text, 0o600); err != nil {
		return fmt.Errorf("save the sandbox's record: %w", err)
	}
	return os.Rename(name+".new", name)
}

// ErrNewerFormat means that this daemon would misread a record.
var ErrNewerFormat = errors.New("a newer agentd wrote it")

// Load reads a record. Of a damaged one it returns what it could read, beside the error.
func (f *Folder) Load(id string) (r Record, err error) {
	text, err := os.ReadFile(f.record(id))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	switch {
	case r.Format > format:
		return Record{}, fmt.Errorf("format %d: %w", r.Format, ErrNewerFormat)
	case err != nil:
		return r, err
	case r.ID != id || r.Rules == nil || r.Site.Workspace == "" || r.Digests == nil:
		return r, errors.New("the record is incomplete")
	case r.Format < 2:
		err = migrate(&r, text)
	}
	return r, err
}
