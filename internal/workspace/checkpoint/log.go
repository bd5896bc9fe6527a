package checkpoint

import (
	"path"
	"slices"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/internal/workspace/change"
	"github.com/agentd/agentd/policy"
)

// writeTime is how long after its open a file is still taken to have been written by the sandbox.
const writeTime = 3 * time.Second

// written is what the audit log says that a sandbox has changed, and when it last did.
type written struct {
	paths map[string]time.Time
	// moved are the ends of renames, which may be folders.
	moved map[string]time.Time
	lost  bool
}

// HasDoubts reports whether a step is not surely the sandbox's, and the log has not been asked yet. An outsider's is in
// doubt too: by starting enough processes, a sandbox can make the kernel forget that one was its own.
func HasDoubts(list *change.List) bool {
	return !list.AskedLog && slices.ContainsFunc(list.Steps, func(s *change.Step) bool {
		return (s.Presumed || s.By&change.Sandbox == 0) && !s.Beside
	})
}

// AskLog settles such doubts by the sandbox's events. A log that lacks any of its changes settles none against it.
func AskLog(list *change.List, events func(each func(*audit.Event)) error) error {
	w := written{paths: map[string]time.Time{}, moved: map[string]time.Time{}}
	if err := events(w.add); err != nil {
		return err
	}
	movedIn := map[string]bool{}
	for _, name := range list.MovedIn {
		movedIn[name] = true
	}
	for _, s := range list.Steps {
		if s.By == change.Outside && !s.IsRef() && !movedIn[s.Path] && w.names(s) {
			s.By = change.Both
		}
		if !s.Presumed && (s.By != change.Unknown || s.Beside) {
			continue
		}
		last := w.last(s.Path)
		if s.IsRef() && last.IsZero() {
			gitDir, _ := list.RefOf(s)
			last = w.last(path.Join(gitDir, change.PackedRefs))
		}
		hadOtherNames := s.After.Links > 1 || s.Before.Links > 1 && s.Before.Inode == s.After.Inode
		switch {
		case last.IsZero() && !w.lost && len(w.paths) > 0 && !hadOtherNames:
			s.By = change.Outside
		case !last.IsZero() && !s.Presumed && s.Stamp <= last.Add(writeTime).UnixNano():
			s.By = change.Sandbox
		}
	}
	dropFolderTimes(list)
	list.AskedLog = true
	return nil
}

func (w *written) add(e *audit.Event) {
	w.lost = w.lost || e.IsLoss()
	changes := e.Kind == audit.File && (e.Op == string(policy.Write) || e.Op == string(policy.Delete))
	if !changes || e.Verdict == audit.Deny {
		return
	}
	for _, name := range []string{e.Target, e.From, e.To} {
		if name != "" && e.Time.After(w.paths[name]) {
			w.paths[name] = e.Time
		}
		if name != "" && e.Action == audit.Rename {
			w.moved[name] = w.paths[name]
		}
	}
}

// names is false for a folder. `mkdir -p` asks for one that is there already.
func (w *written) names(s *change.Step) bool {
	return s.After.Kind != change.Folder && !w.paths[asLogged(s.Path)].IsZero()
}

func asLogged(name string) string { return audit.CleanText(secret.Mask(name)) }

func (w *written) last(name string) time.Time {
	last := w.paths[asLogged(name)]
	for folder := path.Dir(name); folder != "/" && len(w.moved) > 0; folder = path.Dir(folder) {
		if moved := w.moved[asLogged(folder)]; moved.After(last) {
			last = moved
		}
	}
	return last
}
