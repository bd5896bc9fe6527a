package api

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/agentd/agentd/policy"
)

// GitCall asks for something of git.allow. It travels as JSON in the query's "call". The bodies of the request and of
// its answer are the two directions of a stream.
type GitCall struct {
	Use policy.GitUse `json:"use"`
	// Remote is a name. Without an Object, the stream is that of git's own protocol with the remote's URL.
	Remote string `json:"remote,omitempty"`
	URL    string `json:"url,omitempty"`
	// Object and Size are those of a file of Git LFS, whose content is the stream.
	Object string `json:"object,omitempty"`
	Size   int64  `json:"size,omitempty"`
	// Format is as in gpg.format, and Key what git would sign with. The stream is the commit or the tag, and the answer
	// its signature.
	Format string `json:"format,omitempty"`
	Key    string `json:"key,omitempty"`
}

// The trailers of the answer to a [GitCall].
const (
	GitStatusTrailer = "Agentd-Status"
	// GitErrorsTrailer has what was printed on stderr, escaped as in a query.
	GitErrorsTrailer = "Agentd-Errors"
)

// GitOtherKey is the status of a call to sign with a key that is not the user's.
const GitOtherKey = 3

// GitDefaultKey stands for whichever key the user's gpg.ssh.defaultKeyCommand names.
const GitDefaultKey = "agentd-default"

// GitStream is the answer to a [GitCall].
type GitStream struct {
	io.ReadCloser
	response *http.Response
}

// Outcome returns how the call ended, once the stream has been read to its end.
func (s GitStream) Outcome() (status int, errors string) {
	status, err := strconv.Atoi(s.response.Trailer.Get(GitStatusTrailer))
	if err != nil {
		return 1, "agentd stopped before the call had ended\n"
	}
	errors, _ = url.QueryUnescape(s.response.Trailer.Get(GitErrorsTrailer)) // the daemon has escaped it
	return status, errors
}

// Git makes a call from inside a sandbox. It returns as soon as that is allowed, and goes on sending input.
func (c *Client) Git(call GitCall, input io.Reader) (GitStream, error) {
	text, err := json.Marshal(call)
	if err != nil {
		return GitStream{}, err
	}
	route := "/git?call=" + url.QueryEscape(string(text))
	response, err := c.exchange(http.MethodPost, route, input) //nolint:bodyclose // it is the caller's stream
	if err != nil {
		return GitStream{}, err
	}
	return GitStream{response.Body, response}, nil
}

// agentctl makes these calls for git when it is started under one of these names. A signer's ends in its format.
const (
	GitRemoteHelper  = "agentd-git-remote"
	GitTransferAgent = "agentd-git-lfs"
	GitSigner        = "agentd-git-sign-"
)

// SignFormats are the values of gpg.format.
var SignFormats = []string{"openpgp", "ssh", "x509"}

// SignPrograms has the program that git runs for each, unless it is told another.
var SignPrograms = map[string]string{"openpgp": "gpg", "ssh": "ssh-keygen", "x509": "gpgsm"}
