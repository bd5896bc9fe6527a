package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
	"github.com/agentd/agentd/internal/workspace/checkpoint"
	"github.com/agentd/agentd/internal/workspace/draft"
	"github.com/agentd/agentd/internal/workspace/patch"
)

// anyKeeping stands for a draft or a checkpoint.
const anyKeeping api.Keeping = "draft or checkpoint"

// kept is a draft or a checkpoint that this process has locked. It runs as their user by now.
type kept struct {
	*change.Record
	client   *api.Client
	progress *progress
}

// changesFinder looks among the caller's drafts and checkpoints, the newest first.
type changesFinder struct {
	client *api.Client
	all    []api.Changes
}

func newChangesFinder() (changesFinder, error) {
	client, err := connect()
	if err != nil {
		return changesFinder{}, err
	}
	all, err := client.AllChanges()
	slices.Reverse(all)
	return changesFinder{client, all}, err
}

// isUsers reports whether a record is that of the caller, or under sudo of whoever called that.
func isUsers(about api.Changes) bool {
	if caller := new(policyFlags).otherUser(); caller != "" {
		return fmt.Sprint(about.UID) == caller
	}
	return int(about.UID) == os.Getuid()
}

// isHere reports whether the current folder lies in a record's workspace.
func isHere(about api.Changes) bool {
	cwd, _ := os.Getwd() // one that is gone lies in none
	return cwd != "" && glob.Within(glob.Resolve(cwd), about.Workspace)
}

// named prefers an id to a name, and of those with one name the user's own in this workspace.
func (f changesFinder) named(key string) (api.Changes, bool) {
	for _, wanted := range []func(api.Changes) bool{
		func(a api.Changes) bool { return a.ID == key },
		func(a api.Changes) bool { return a.Name == key && isUsers(a) && isHere(a) },
		func(a api.Changes) bool { return a.Name == key && isUsers(a) },
		func(a api.Changes) bool { return a.Name == key },
	} {
		if i := slices.IndexFunc(f.all, wanted); i >= 0 {
			return f.all[i], true
		}
	}
	return api.Changes{}, false
}

// find takes an id or a name. With none, it takes the last of a kind in the innermost workspace around this folder.
func (f changesFinder) find(key string, kind api.Keeping) (api.Changes, error) {
	if key != "" {
		about, found := f.named(key)
		if !found {
			return about, fmt.Errorf("no sandbox %q of yours has a %s, or that has been applied or discarded; "+
				"agentctl ps --all lists those that do", key, kind)
		}
		return about, nil
	}
	var last api.Changes
	for _, a := range f.all {
		fits := (kind == anyKeeping || a.Kind == kind) && !a.Throwaway && isUsers(a) && isHere(a)
		if fits && len(a.Workspace) > len(last.Workspace) {
			last = a
		}
	}
	if last.ID == "" && kind != anyKeeping {
		return f.find(key, anyKeeping) // the command then says what can be done with that
	}
	if last.ID == "" {
		return last, fmt.Errorf("you have no %s of this folder; agentctl ps --all lists all of yours, "+
			"and agentctl run --draft or --checkpoint makes one", kind)
	}
	return last, nil
}

func (f changesFinder) open(key string, kind api.Keeping) (*kept, error) {
	about, err := f.find(key, kind)
	if err != nil {
		return nil, err
	}
	return openKept(f.client, about.ID)
}

// openNamed opens the record that a command's only argument names, if it has one.
func openNamed(args []string) (*kept, error) {
	if slices.Contains(args, "") {
		return nil, errEmptySandbox
	}
	finder, err := newChangesFinder()
	if err != nil {
		return nil, err
	}
	return finder.open(argumentOr(args, ""), anyKeeping)
}

// openKept makes root the record's user, for good.
func openKept(client *api.Client, id string) (*kept, error) {
	about, err := client.Changes(id)
	if err != nil {
		return nil, err
	}
	if os.Getuid() == 0 && about.UID != 0 {
		if err := about.Identity().Become(); err != nil {
			return nil, err
		}
	}
	waited := false
	r, err := change.Open(about, func() {
		waited = true
		say("waiting for another command that is at work on this %s", about.Kind)
	})
	if err == nil && waited { // that may have removed it
		_, err = client.Changes(id)
	}
	if err != nil {
		return nil, err
	}
	return &kept{r, client, newProgress()}, nil
}

func (k *kept) close() {
	k.progress.clear()
	if err := k.Close(); err != nil {
		say("%v", err)
	}
}

// steps returns what the sandbox has changed.
func (k *kept) steps() (list *change.List, err error) {
	defer k.progress.clear()
	if k.Kind == api.Draft {
		list, err = draft.Steps(k.Record, func() ([]api.Mark, error) { return k.client.Marks(k.ID) }, k.progress.show)
	} else {
		list, err = checkpoint.Steps(k.Record)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the %s of %s: %w", k.Kind, k.Label(), err)
	}
	return list, nil
}

// sureSteps is steps, with the help of the log where the author of one is in doubt.
func (k *kept) sureSteps() (*change.List, error) {
	list, err := k.steps()
	if err != nil || !checkpoint.HasDoubts(list) {
		return list, err
	}
	err = checkpoint.AskLog(list, func(each func(*audit.Event)) error {
		return k.client.EachEvent(audit.Filter{Sandbox: k.ID, Since: k.Created}, each)
	})
	if err == nil && !k.Running {
		_ = k.StoreSteps(list) // or else the log is asked again
	}
	return list, err
}

// sayChanges prints the line with which a run ends that has a draft or a checkpoint.
func sayChanges(client *api.Client, id string) error {
	k, err := openKept(client, id)
	if err != nil {
		return err
	}
	defer k.close()
	list, err := k.steps()
	if err != nil {
		return err
	}
	switch summary := patch.Summary(k.Record, list); {
	case k.Throwaway:
		_, err = client.Discard(id)
		say("the draft was thrown away: %s", cmp.Or(summary, "no file had changed"))
	case k.Kind == api.Draft && summary == "":
		say("the draft has no changed file; agentctl discard %s removes it", id)
	case k.Kind == api.Draft:
		say("in the draft: %s; see agentctl diff %s, then apply or discard it", summary, id)
	case summary != "":
		say("%s; see agentctl diff %s, or take it back with agentctl undo %[2]s", summary, id)
	}
	return err
}

func completeChanges(_ *cobra.Command, args []string, _ string) (choices []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	list, _ := api.NewClient(api.Socket()).AllChanges()
	for _, about := range list {
		choices = append(choices, cmp.Or(about.Name, about.ID))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}
