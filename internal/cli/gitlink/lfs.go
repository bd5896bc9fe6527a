package gitlink

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/policy"
)

// lfsMessage is a line of Git LFS's protocol for custom transfers, in either direction.
type lfsMessage struct {
	Event  string    `json:"event,omitempty"`
	Remote string    `json:"remote,omitempty"`
	Object string    `json:"oid,omitempty"`
	Size   int64     `json:"size,omitempty"`
	Path   string    `json:"path,omitempty"`
	Error  *lfsError `json:"error,omitempty"`
}

type lfsError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func transferObjects(client *api.Client) error {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var remote string
	for {
		var m, answer lfsMessage
		err := in.Decode(&m)
		call := api.GitCall{Remote: remote, Object: m.Object, Size: m.Size}
		switch {
		case err != nil:
			return err
		case m.Event == "terminate":
			return nil
		case m.Event == "init":
			remote = m.Remote
		case m.Event == "upload":
			answer = lfsMessage{Event: "complete", Object: m.Object}
			err = upload(client, call, m.Path)
		default:
			answer = lfsMessage{Event: "complete", Object: m.Object}
			answer.Path, err = download(client, call)
		}
		if err != nil {
			answer.Error = &lfsError{Code: 1, Message: err.Error()}
		}
		if err := out.Encode(answer); err != nil {
			return err
		}
	}
}

func upload(client *api.Client, call api.GitCall, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	call.Use = policy.GitPush
	stream, err := client.Git(call, file)
	if err != nil {
		return err
	}
	return finish(stream, io.Discard)
}

// download returns a file that Git LFS can move into its store, and so one on that store's file system.
func download(client *api.Client, call api.GitCall) (string, error) {
	gitDir, err := exec.Command("git", "rev-parse", "--git-common-dir").Output()
	if err != nil {
		return "", err
	}
	folder, err := filepath.Abs(filepath.Join(strings.TrimSuffix(string(gitDir), "\n"), "lfs/tmp"))
	if err == nil {
		err = os.MkdirAll(folder, 0o777)
	}
	if err != nil {
		return "", err
	}
	call.Use = policy.GitFetch
	stream, err := client.Git(call, nil)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(folder, call.Object)
	if err != nil {
		return "", errors.Join(err, stream.Close())
	}
	err = errors.Join(finish(stream, file), file.Close())
	if err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
