package explain

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/sensitive"
)

// grantFor returns the command that gives a running sandbox what the remedies' flags would, or "". It names folders,
// since not every sandbox can be granted a single file.
func (s Site) grantFor(sandbox string, remedies []remedy) string {
	if s.IsFolder == nil {
		return ""
	}
	words := []string{"agentctl", "grant", sandbox}
	for _, r := range remedies {
		if r.flag != "--allow-read" && r.flag != "--allow-write" {
			return ""
		}
		folder := r.entry
		if !s.IsFolder(folder) {
			folder = path.Dir(folder)
		}
		word, spellable := shellWord(folder)
		if !spellable || s.wide(folder) || sensitive.SuspectFile(folder) || !s.IsFolder(folder) {
			return ""
		}
		if !slices.Contains(words, word) {
			words = append(words, r.flag, word)
		}
	}
	return strings.Join(words, " ")
}
