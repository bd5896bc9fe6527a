package api

import (
	"net/http"
	"net/url"
	"time"

	"github.com/agentd/agentd/policy"
)

// Keeping is how a sandbox's changes to its workspace are kept.
type Keeping string

// The ways.
const (
	// Draft changes lie beside the workspace until they are applied.
	Draft Keeping = "draft"
	// Checkpoint changes are made in the workspace, and can be undone.
	Checkpoint Keeping = "checkpoint"
)

// MaxCheckpointTime is how long the making of a sandbox may wait for its checkpoint.
const MaxCheckpointTime = 15 * time.Minute

// Changes describes a draft or a checkpoint. The daemon stores it in this form.
type Changes struct {
	// ID and Name are the sandbox's.
	ID   string  `json:"id"`
	Name string  `json:"name"`
	Kind Keeping `json:"kind"`
	User
	Engine    string    `json:"engine"`
	Workspace string    `json:"workspace"`
	Command   []string  `json:"command"`
	Created   time.Time `json:"created"`
	Running   bool      `json:"running"`
	policy.Work
	// Folder is the user's, and holds what agentctl works from.
	Folder string `json:"folder"`
	// Layers has a draft's upper folder for each root. InMemory says that they would not outlast a reboot.
	Layers   []string `json:"layers,omitempty"`
	InMemory bool     `json:"in_memory,omitempty"`
	// Rules is the file with the last policy of a draft's sandbox.
	Rules string `json:"rules,omitempty"`
	// Throwaway says that the draft goes when the program that asked for it has ended.
	Throwaway bool `json:"throwaway,omitempty"`
}

// Mark is what overlayfs has noted of a folder in a draft's layer, where only root can read it. Names need not be text.
type Mark struct {
	Folder []byte `json:"folder"`
	// Opaque says that nothing of the workspace shows through it. Redirect is where it was before a rename.
	Opaque   bool   `json:"opaque,omitempty"`
	Redirect []byte `json:"redirect,omitempty"`
	// Origin ends in the handle of the folder that it is a copy of.
	Origin []byte `json:"origin,omitempty"`
}

func changesOf(id, rest string) string { return "/changes/" + url.PathEscape(id) + rest }

// AllChanges lists the caller's drafts and checkpoints, or for root everyone's, oldest first.
func (c *Client) AllChanges() ([]Changes, error) { return get[[]Changes](c, "/changes") }

// Changes describes a sandbox's, by its id. If that is just ending, it waits.
func (c *Client) Changes(id string) (Changes, error) { return get[Changes](c, changesOf(id, "")) }

// Marks returns those of a draft.
func (c *Client) Marks(id string) ([]Mark, error) { return get[[]Mark](c, changesOf(id, "/marks")) }

// Discard throws an ended sandbox's draft or checkpoint away.
func (c *Client) Discard(id string) (Changes, error) {
	return do[Changes](c, http.MethodDelete, changesOf(id, ""), nil)
}
