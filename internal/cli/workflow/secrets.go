package workflow

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

const (
	// fragmentSize is how much of a longer secret is enough to be masked.
	fragmentSize = 8
	// maxSecretsSize bounds the disk and the memory that a script can use up by asking for masks.
	maxSecretsSize = 1 << 20
	secretsFile    = "secrets"
)

// Secrets masks values in the text of events. The runner finds only a whole secret, as it was given.
// In an event it may have been cut short, quoted, or as part of a host name put in lower case.
type Secrets struct {
	fragments map[string]bool
	// Incomplete says that not all were kept, so that Mask hides everything.
	Incomplete bool
}

// NoteSecret keeps a secret for the job's report. If it cannot, it removes the list, which tells the report so.
func (j Job) NoteSecret(secret string) {
	name := filepath.Join(j.Folder, secretsFile)
	info, err := os.Stat(name)
	if err != nil || info.Size()+int64(len(secret)) > maxSecretsSize || appendTo(name, secret+"\n") != nil {
		_ = os.Remove(name) // it may be gone already
	}
}

// Secrets returns those that have been noted.
func (j Job) Secrets() *Secrets {
	list, err := os.ReadFile(filepath.Join(j.Folder, secretsFile))
	s := &Secrets{Incomplete: err != nil}
	s.add(string(list))
	return s
}

func (s *Secrets) add(secret string) {
	if s.fragments == nil {
		s.fragments = map[string]bool{}
	}
	// Like the runner, it takes each line for a secret.
	for line := range strings.FieldsFuncSeq(secret, func(r rune) bool { return r == '\r' || r == '\n' }) {
		line = lowerASCII(text.UTF8(strings.TrimSpace(line)))
		size := min(len(line), fragmentSize)
		for at := 0; size > 0 && at+size <= len(line); at++ {
			s.fragments[strings.Clone(line[at:at+size])] = true
		}
	}
}

// Mask returns value with *** in place of each secret, or sizeable part of one.
func (s *Secrets) Mask(value string) string {
	if s.Incomplete && value != "" {
		return "***"
	}
	if len(s.fragments) == 0 {
		return value
	}
	lower := lowerASCII(value)
	var masked strings.Builder
	hiddenUntil, hiding := 0, false
	for at := range len(value) {
		for end := at + 1; end <= min(at+fragmentSize, len(value)); end++ {
			if s.fragments[lower[at:end]] {
				hiddenUntil = max(hiddenUntil, end)
			}
		}
		switch {
		case at >= hiddenUntil:
			masked.WriteByte(value[at])
		case !hiding:
			masked.WriteString("***")
		}
		hiding = at < hiddenUntil
	}
	return masked.String()
}

// lowerASCII leaves every byte at its offset, which strings.ToLower does not.
func lowerASCII(s string) string {
	lower := []byte(s)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c - 'A' + 'a'
		}
	}
	return string(lower)
}
