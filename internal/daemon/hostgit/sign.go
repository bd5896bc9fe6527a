package hostgit

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
)

const (
	maxSigned = 1 << 20

	hash     = `(?:[0-9a-f]{40}|[0-9a-f]{64})\n`
	person   = `[^<>\n]*<[^<>\n]*> \d+ [+-]\d{4}\n`
	commitOf = `tree ` + hash + `(?:parent ` + hash + `)*author ` + person + `committer ` + person + `(?:[^\n]+\n)*`
	tagOf    = `object ` + hash + `type (?:commit|tag|tree|blob)\ntag [^\n]+\ntagger ` + person
)

// signable matches the header of a commit or a tag. The key must not sign a mail, a release or a login.
var signable = regexp.MustCompile(`\A(?:` + commitOf + `|` + tagOf + `)\n`)

var errOtherKey = errors.New("the key is not the user's")

func (e *errand) sign() error {
	payload, err := io.ReadAll(io.LimitReader(e.in, maxSigned+1))
	switch {
	case err != nil:
		return err
	case len(payload) > maxSigned || !signable.Match(payload):
		return refusal("Only a commit or a tag, of up to 1 MiB, is signed.")
	case e.Format == "ssh":
		return e.signBySSH(payload)
	case api.SignPrograms[e.Format] == "":
		return refusal("git has no such format of signature.")
	}
	name := e.settings.first("committer.name", "user.name")
	mail := e.settings.first("committer.email", "user.email")
	key := e.settings.get("user.signingkey")
	// Without Dir, no settings that the sandbox can change have been read.
	if key == "" && (e.Dir == "" || slices.Contains(e.Identity, name) && slices.Contains(e.Identity, mail)) {
		key = name + " <" + mail + ">"
	}
	if key == "" || key != e.Key {
		return errOtherKey
	}
	cmd := exec.Command(e.signingProgram(), "--status-fd=2", "-bsau", key)
	cmd.Stdin, cmd.Stdout = bytes.NewReader(payload), os.Stdout
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

func (e *errand) signingProgram() string {
	keys := []string{"gpg." + e.Format + ".program"}
	if e.Format == "openpgp" {
		keys = append(keys, "gpg.program")
	}
	return cmp.Or(e.settings.path(keys...), api.SignPrograms[e.Format])
}

// signBySSH passes files, as git does, since programs that stand in for ssh-keygen expect that.
func (e *errand) signBySSH(payload []byte) error {
	key, err := e.sshKey()
	if err != nil {
		return err
	}
	// In a folder that a sandbox without a view can write, it could swap the payload.
	dir, err := os.MkdirTemp(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), os.Getenv("HOME")), ".agentd-sign-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it holds no secret
	file := filepath.Join(dir, "payload")
	err = os.WriteFile(file, payload, 0o600)
	if !filepath.IsAbs(key) { // it is the public key itself, and an agent has the other half
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "key"), []byte(key+"\n"), 0o600))
		key = filepath.Join(dir, "key")
	}
	if err != nil {
		return err
	}
	out, err := exec.Command(e.signingProgram(), "-Y", "sign", "-n", "git", "-f", key, file).CombinedOutput()
	if err != nil {
		_, _ = os.Stderr.Write(out) // there is nobody else to tell
		return err
	}
	signature, err := os.ReadFile(file + ".sig")
	if err == nil {
		_, err = os.Stdout.Write(signature)
	}
	return err
}

// sshKey returns the user's, as a path or as a public key, if the call is for that.
func (e *errand) sshKey() (string, error) {
	key := strings.TrimPrefix(e.settings.path("user.signingkey"), "key::")
	command := e.settings.get("gpg.ssh.defaultkeycommand")
	switch {
	case key != "" && key == e.Key:
		return key, nil
	case key != "" || e.Key != api.GitDefaultKey:
		return "", errOtherKey
	case command == "":
		return "", errors.New("neither user.signingKey nor gpg.ssh.defaultKeyCommand is set")
	}
	cmd := exec.Command("/bin/sh", "-c", command)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	key, _, _ = strings.Cut(strings.TrimPrefix(string(out), "key::"), "\n")
	return key, err
}
