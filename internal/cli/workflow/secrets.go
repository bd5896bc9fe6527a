package workflow

import (
	"strings"

	"github.com/agentd/agentd/internal/text"
)

const (
	// fragmentSize is how much of a longer secret is enough to be masked.
	fragmentSize = 8
	// maxFragments bounds the memory that a script can use up by asking for masks.
	maxFragments = 1 << 20
)

// Secrets masks values in the text of events. The runner finds only a whole secret, as it was given.
// In an event it may have been cut short, quoted, or as part of a host name put in lower case.
type Secrets struct {
	fragments map[string]bool
	// TooMany says that not all were kept, so that Mask cannot be relied on.
	TooMany bool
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
			if len(s.fragments) == maxFragments {
				s.TooMany = true
				return
			}
			s.fragments[strings.Clone(line[at:at+size])] = true
		}
	}
}

// Mask returns value with *** in place of each secret, or sizeable part of one.
func (s *Secrets) Mask(value string) string {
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
