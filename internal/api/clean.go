package api

// CleanMessage removes the layers that hold what a user's sandboxes wrote to their cache folders.
type CleanMessage struct {
	// Workspace is an absolute path with no symlink in it. Either it or All must be given.
	Workspace string `json:"workspace,omitempty"`
	All       bool   `json:"all,omitempty"`
	// UID is by default the caller's. Only root may name another.
	UID *uint32 `json:"uid,omitempty"`
}

// Cleaned says what became of one workspace's layers.
type Cleaned struct {
	Workspace string `json:"workspace"`
	// Removed counts layers, and Freed their bytes.
	Removed int   `json:"removed"`
	Freed   int64 `json:"freed_bytes"`
	// InUse counts the layers that were left. Sandboxes then has the ids of the user's sandboxes in that workspace.
	InUse     int      `json:"in_use"`
	Sandboxes []string `json:"sandboxes,omitempty"`
}

// Clean removes layers, and returns an entry for each workspace that had any.
func (c *Client) Clean(r CleanMessage) ([]Cleaned, error) {
	return post[[]Cleaned](c, "/caches/clean", r)
}
