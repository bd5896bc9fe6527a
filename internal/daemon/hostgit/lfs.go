package hostgit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"

	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// Git LFS's server answers with addresses and tokens for each file. Those stay here, and only the content passes.

const lfsType = "application/vnd.git-lfs+json"

type lfsAction struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header"`
}

type lfsObject struct {
	ID   string `json:"oid"`
	Size int64  `json:"size"`
}

type lfsBatch struct {
	Operation string      `json:"operation"`
	Transfers []string    `json:"transfers"`
	Objects   []lfsObject `json:"objects"`
}

type lfsAnswer struct {
	Objects []struct {
		Actions map[string]lfsAction `json:"actions"`
		Error   struct {
			Message string `json:"message"`
		} `json:"error"`
	} `json:"objects"`
}

func (e *errand) lfsOperation() string {
	if e.Use == policy.GitPush {
		return "upload"
	}
	return "download"
}

// lfsServer finds the server as Git LFS does, but for .lfsconfig, which the sandbox can write.
func (e *errand) lfsServer(address string, a remote.Address) lfsAction {
	if chosen := e.settings.get("remote." + e.Remote + ".lfsurl"); chosen != "" {
		return lfsAction{Href: chosen}
	}
	if a.Scheme == remote.SSH {
		var server lfsAction
		cmd, err := e.ssh(a, "git-lfs-authenticate "+text.Quote(a.Path)+" "+e.lfsOperation())
		if err == nil {
			out, _ := cmd.Output() // a server without that command is asked over https
			err = json.Unmarshal(out, &server)
		}
		if err == nil && server.Href != "" {
			return server
		}
		address = "https://" + a.Host + "/" + strings.TrimPrefix(a.Path, "/")
	}
	return lfsAction{Href: strings.TrimSuffix(strings.TrimSuffix(address, "/"), ".git") + ".git/info/lfs"}
}

func (e *errand) transfer(address string, a remote.Address) error {
	server := e.lfsServer(address, a)
	w, err := e.newWeb(server.Href)
	if err != nil {
		return err
	}
	// The user's helpers know the login by the repository's address.
	w.base.Path = strings.TrimSuffix(w.base.Path, "/info/lfs")
	object := lfsObject{e.Object, e.Size}
	server.Href = strings.TrimSuffix(server.Href, "/") + "/objects/batch"
	var answer lfsAnswer
	out, err := postJSON(w, server, lfsBatch{e.lfsOperation(), []string{"basic"}, []lfsObject{object}})
	if err != nil {
		return err
	}
	if json.Unmarshal(out, &answer) != nil || len(answer.Objects) != 1 {
		return errors.New("the answer of Git LFS's server makes no sense")
	}
	actions, failure := answer.Objects[0].Actions, answer.Objects[0].Error.Message
	action, needed := actions[e.lfsOperation()]
	switch {
	case failure != "", !needed && e.Use == policy.GitFetch:
		return fmt.Errorf("the server of Git LFS says %q", cmp.Or(failure, "nothing of this object"))
	case !needed: // it has the file already
		return nil
	case e.Use == policy.GitFetch:
		return download(w, action)
	}
	if err := upload(w, action); err != nil {
		return err
	}
	if verify, asked := actions["verify"]; asked {
		_, err = postJSON(w, verify, object)
	}
	return err
}

// headers returns those of an action, after the usual ones.
func (a lfsAction) headers(usual map[string]string) map[string]string {
	all := maps.Clone(usual)
	for name, value := range a.Header {
		all[http.CanonicalHeaderKey(name)] = value
	}
	return all
}

func postJSON[T lfsBatch | lfsObject](w *web, to lfsAction, message T) ([]byte, error) {
	const maxAnswer = 1 << 20
	body, _ := json.Marshal(message) // these types always can be
	header := to.headers(map[string]string{"Accept": lfsType, "Content-Type": lfsType})
	answer, err := w.do(request{method: http.MethodPost, url: to.Href, header: header, body: bytes.NewReader(body)})
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	return io.ReadAll(io.LimitReader(answer.Body, maxAnswer))
}

func download(w *web, from lfsAction) error {
	answer, err := w.do(request{method: http.MethodGet, url: from.Href, header: from.headers(map[string]string{})})
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	_, err = io.Copy(os.Stdout, io.LimitReader(answer.Body, w.Size)) // Git LFS checks the hash
	return err
}

func upload(w *web, to lfsAction) error {
	header := to.headers(map[string]string{"Content-Type": "application/octet-stream"})
	body := io.LimitReader(w.in, w.Size)
	answer, err := w.do(request{method: http.MethodPut, url: to.Href, header: header, body: body, size: w.Size})
	if err != nil {
		return err
	}
	return answer.Body.Close()
}
