package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
)

// NewEncoder returns an encoder that spells texts as the log does. The store's search relies on that spelling.
func NewEncoder(to io.Writer) *json.Encoder {
	out := json.NewEncoder(to)
	out.SetEscapeHTML(false)
	return out
}

// Unmarshal decodes a line of the log, whichever release wrote it.
func Unmarshal(line []byte) (*Event, error) {
	e := new(Event)
	err := json.Unmarshal(line, e)
	e.Upgrade()
	return e, err
}

// Digest returns what the next record's Prev holds: the SHA-256 of a line, without its newline.
func Digest(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}
