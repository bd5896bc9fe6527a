package sandbox

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/layers"
)

// Clean removes layers of the caller's caches, or for root of anyone's. The workspace is only a key, and is not opened.
func (m *Manager) Clean(ctx context.Context, c api.Caller, r api.CleanMessage) ([]api.Cleaned, error) {
	uid := c.UID()
	if r.UID != nil {
		uid = *r.UID
	}
	var done []layers.Cleaned
	var err error
	switch {
	case c.Container() != "":
		return nil, api.BadRequest.Errorf("agentd keeps no caches for a container; its sandboxes write to its own")
	case !c.Owns(uid):
		return nil, api.Forbidden.Errorf("only root may clean another user's caches")
	case r.All && r.Workspace == "":
		done, err = m.Layers.CleanAll(ctx, uid)
	case !r.All && filepath.IsAbs(r.Workspace):
		done, err = m.Layers.Clean(ctx, uid, filepath.Clean(r.Workspace))
	default:
		return nil, api.BadRequest.Errorf(`give either "workspace", as an absolute path, or "all"`)
	}
	if err != nil {
		return nil, fmt.Errorf("not all of the layers could be removed: %w", err)
	}
	list := []api.Cleaned{}
	for _, d := range done {
		entry := api.Cleaned{Workspace: d.Workspace, Removed: d.Removed, Freed: d.Freed, InUse: d.InUse}
		if d.InUse > 0 {
			entry.Sandboxes = m.workingIn(c, uid, d.Workspace)
		}
		list = append(list, entry)
	}
	return list, nil
}

// workingIn returns the ids of a user's sandboxes in a workspace.
func (m *Manager) workingIn(c api.Caller, uid uint32, workspace string) (ids []string) {
	for _, s := range m.List(c) {
		if s.UID == uid && s.Workspace == workspace {
			ids = append(ids, s.ID)
		}
	}
	return ids
}
