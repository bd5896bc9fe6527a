package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Anchor is a record's seq and the hash of its line. It vouches for that record and all before it.
type Anchor struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

func (a Anchor) String() string { return fmt.Sprintf("%d:%s", a.Seq, a.Hash) }

// ParseAnchor reads what [Anchor.String] writes.
func ParseAnchor(s string) (Anchor, error) {
	digits, hash, _ := strings.Cut(s, ":")
	seq, err := strconv.ParseUint(digits, 10, 64)
	sum, notHex := hex.DecodeString(hash)
	if err != nil || seq == 0 || notHex != nil || len(sum) != sha256.Size {
		return Anchor{}, errors.New(
			"an anchor is SEQ:HASH, a record's seq and the 64 hex digits of the next one's prev")
	}
	return Anchor{Seq: seq, Hash: strings.ToLower(hash)}, nil
}

// Fault is the first place where a log is not as it was written.
type Fault struct {
	Seq     uint64 `json:"seq"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Problem string `json:"problem"`
}

func (f *Fault) Error() string {
	return fmt.Sprintf("%s:%d: record %d %s", f.File, f.Line, f.Seq, f.Problem)
}

// Verification is what a check of the chain found, up to the fault if there is one.
type Verification struct {
	Records uint64 `json:"records"`
	First   uint64 `json:"first"`
	Last    Anchor `json:"last"`
	// Lasting is the last record of tier 0. Unlike any later one, it stays an anchor when a flood fills the log.
	Lasting Anchor `json:"lasting"`
	// Notes tell of what is absent with an explanation.
	Notes []string `json:"notes,omitempty"`
	Fault *Fault   `json:"fault,omitempty"`
}
