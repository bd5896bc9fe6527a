package gitlink

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/policy"
)

// sign takes the arguments of the real program. That still verifies, and signs with a key that is the sandbox's own.
func sign(client *api.Client, format string, args []string) (err error) {
	var input io.Reader = os.Stdin
	keyAt := slices.Index(args, "-f") + 1
	switch {
	case format == "ssh" && len(args) > 2 && args[1] == "sign" && keyAt > 0 && keyAt < len(args):
		err = signFile(client, args[keyAt], args[len(args)-1])
	case format != "ssh" && len(args) == 3 && args[1] == "-bsau":
		payload, _ := io.ReadAll(os.Stdin) // what is cut short is git's to notice
		input = bytes.NewReader(payload)
		err = ask(client, format, args[2], payload, os.Stdout)
	default:
		err = failure{status: api.GitOtherKey}
	}
	if failed, _ := errors.AsType[failure](err); failed.status != api.GitOtherKey {
		return err
	}
	cmd := exec.Command(api.SignPrograms[format], args...)
	cmd.Stdin, cmd.Stdout = input, os.Stdout
	cmd.Stderr = os.Stderr
	err = cmd.Run()
	if exit, saidWhy := errors.AsType[*exec.ExitError](err); saidWhy {
		return failure{status: exit.ExitCode()}
	}
	return err
}

func ask(client *api.Client, format, key string, payload []byte, signature io.Writer) error {
	stream, err := client.Git(api.GitCall{Use: policy.GitSign, Format: format, Key: key}, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	return finish(stream, signature)
}

// signFile leaves the signature beside the file, as ssh-keygen does.
func signFile(client *api.Client, key, file string) error {
	payload, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if strings.HasPrefix(filepath.Base(key), ".git_signing_key_tmp") { // the settings have the public key itself
		public, err := os.ReadFile(key)
		if err != nil {
			return err
		}
		key = strings.TrimSpace(string(public))
	}
	var signature bytes.Buffer
	if err := ask(client, "ssh", key, payload, &signature); err != nil {
		return err
	}
	return os.WriteFile(file+".sig", signature.Bytes(), 0o600)
}
