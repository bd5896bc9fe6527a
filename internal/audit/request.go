package audit

import "fmt"

// Request is the request for approval that a denial has raised, or found raised already.
type Request struct {
	ID    string       `json:"id,omitempty"`
	State RequestState `json:"state"`
}

// RequestState is what a [Request] was at the time of the denial.
type RequestState string

// The states of a request.
const (
	Waiting        RequestState = "waiting"
	WaitingForRoot RequestState = "waiting_for_root"
	Rejected       RequestState = "rejected"
	// NotRaised has no id: too many requests were waiting.
	NotRaised RequestState = "not_raised"
)

// Sentence returns the words with which the reason of such a denial ends, or none for the zero Request.
func (r Request) Sentence() string {
	switch r.State {
	case Waiting:
		return "A person must approve request " + r.ID + ", outside the sandbox; then a retry works."
	case WaitingForRoot:
		return "An administrator must approve request " + r.ID +
			", as root and outside the sandbox; then a retry works."
	case Rejected:
		return "A person has rejected request " + r.ID + " for it."
	case NotRaised:
		return fmt.Sprintf("A person must approve it, but %d requests are waiting already, so none was raised.",
			MaxWaiting)
	}
	return ""
}

// MaxWaiting is how many of a sandbox's requests may wait at once.
const MaxWaiting = 64
