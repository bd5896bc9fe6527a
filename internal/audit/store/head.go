package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/audit"
)

const (
	headName = "head"
	// headSize is within one sector, which a disk writes whole or not at all.
	headSize = 256
	// reservation is how many seqs one sync of the head pays for.
	reservation = 10_000_000
)

// head is a file beside the log that says where it ends. It is rewritten in place after each write.
type head struct {
	// Anchor is the last record. Its hash is empty if that is known to be gone.
	audit.Anchor
	// Reserved is on the disk before a seq up to it is used, and is 0 after a clean stop. Records are
	// read, and shipped, before they are on the disk; so after a power cut the log goes on above it.
	Reserved uint64 `json:"reserved"`
	Boot     string `json:"boot"`
	// Unsaved counts lost events that no record reports yet. There is no room to say whose they were.
	Unsaved uint64 `json:"unsaved"`
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// readHead returns the zero head if there is none.
func readHead(dir string) (h head) {
	var text []byte
	for range 10 { // until no write has come in between
		again, _ := os.ReadFile(filepath.Join(dir, headName))
		if bytes.Equal(text, again) {
			break
		}
		text = again
	}
	if json.Unmarshal(text, &h) != nil {
		return head{}
	}
	return h
}

// cutOff reports whether the host went down while the log was open.
func (h head) cutOff() bool { return h.Reserved != 0 && h.Boot != bootID() }

func (s *store) saveHead() (err error) {
	if s.head == nil {
		s.head, err = os.OpenFile(filepath.Join(s.dir, headName), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
	}
	h := head{Anchor: s.last, Reserved: s.reserved, Boot: bootID(), Unsaved: s.unreported.total()}
	if s.used != s.last.Seq {
		h.Anchor = audit.Anchor{Seq: s.used}
	}
	text, err := json.Marshal(h)
	if err == nil {
		_, err = s.head.WriteAt(fmt.Appendf(nil, "%-*s\n", headSize-1, text), 0)
	}
	return err
}

// reserve makes sure that the next n seqs are never used again, whatever becomes of their records.
func (s *store) reserve(n uint64) (err error) {
	if s.used+n <= s.reserved {
		return nil
	}
	before := s.reserved
	s.reserved = ((s.used+n)/reservation + 1) * reservation
	err = s.saveHead()
	if err == nil {
		err = s.head.Sync()
	}
	if err == nil {
		err = syncFolder(s.dir)
	}
	if err != nil {
		s.reserved = before
	}
	return err
}
