package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/notify"
	"github.com/agentd/agentd/internal/cli/saved"
)

func registerSave(cmd *cobra.Command, save *bool) {
	cmd.Flags().BoolVar(save, "save", false, "also remember it for later sandboxes in this workspace")
	cmd.Args = cobra.MatchAll(cmd.Args, func(cmd *cobra.Command, _ []string) error {
		if *save && cmd.Flags().Changed("for") {
			return errors.New("what is saved has no end; give --save or --for, not both")
		}
		return nil
	})
}

// save remembers rules for a sandbox's workspace, and returns the file that has them.
func save(sandbox api.Sandbox, entries []saved.Entry) (file string, err error) {
	if sandbox.Home == "" {
		return "", errors.New("it holds for this sandbox, but its user has no home folder to save it in")
	}
	file = saved.File(sandbox.Home, sandbox.Workspace)
	failure := actorFor(sandbox.User)(func() { err = saved.Add(file, sandbox.Workspace, entries) })
	if err := errors.Join(failure, err); err != nil {
		return "", fmt.Errorf("it holds for this sandbox, but was not saved: %w", err)
	}
	return file, nil
}

func saveAndSay(sandbox api.Sandbox, entries []saved.Entry) error {
	file, err := save(sandbox, entries)
	if err == nil {
		say("saved for %s, in %s", sandbox.Workspace, file)
	}
	return err
}

// approveAndSave changes nothing if the approval is of a kind that cannot be saved.
func approveAndSave(client *api.Client, id string) (api.Request, error) {
	list, err := client.Pending()
	if err != nil {
		return api.Request{}, err
	}
	for _, r := range list {
		if _, err := saved.ForRequest(r); err != nil && r.ID == id {
			return r, usagef("request %s cannot be saved: %v", id, err)
		}
	}
	r, err := client.Approve(id, api.Term{})
	if api.Conflict.Is(err) {
		say("nothing was saved; agentctl grant takes --save too")
	}
	if err != nil {
		return r, err
	}
	entries, err := saved.ForRequest(r)
	if err != nil { // it was not pending, but rejected
		return r, fmt.Errorf("it holds for this sandbox, but was not saved: %w", err)
	}
	sandbox, err := client.Sandbox(r.Sandbox.ID)
	if err != nil {
		return r, err
	}
	return r, saveAndSay(sandbox, entries)
}

// watch tells the person of a sandbox's requests, until stop is called.
func watch(client *api.Client, sandbox api.Sandbox) (stop func()) {
	w := notify.Watcher{Client: client, Sandbox: sandbox}
	if term.IsTerminal(unix.Stderr) {
		w.Terminal = os.Stderr
	} else if os.Getenv("DBUS_SESSION_BUS_ADDRESS")+os.Getenv("XDG_RUNTIME_DIR") == "" {
		return func() {}
	}
	w.Save = func(r api.Request) func() error {
		entries, err := saved.ForRequest(r)
		if err != nil {
			return nil
		}
		return func() error {
			_, err := save(sandbox, entries)
			return err
		}
	}
	return w.Start()
}
