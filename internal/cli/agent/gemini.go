package agent

import (
	"errors"
	"io/fs"

	"github.com/agentd/agentd/internal/cli/userfile"
)

var gemini = Agent{
	Name: "gemini", Title: "Gemini CLI", HookFile: geminiSettings, Events: []string{geminiEvent},
	prepare: prepareGemini, endpoint: func(User, string) string { return "" },
}

const (
	geminiSettings = "~/.gemini/settings.json"
	geminiEvent    = "AfterTool"
)

func prepareGemini(s *Session, u User) {
	file := u.Locate(geminiSettings)
	s.allowServers(u, at(s.carry(file, file), "mcpServers"))
}

// adjustGemini changes the settings in the layer. Gemini CLI takes no others, but from files of root's.
func adjustGemini(files []carried) {
	for _, file := range files {
		old, err := userfile.Read(file.Path)
		var text []byte
		if err == nil {
			text, err = editJSON(old, func(d *document) error {
				d.setDefault("general", "enableAutoUpdateNotification", "false")
				return d.addHooks("gemini", []string{geminiEvent})
			})
		}
		if err == nil && string(text) != string(old) {
			err = userfile.Replace(file.Path, text)
		}
		switch {
		case err == nil || registeredAt(file.Path, geminiEvent) >= 0:
		case errors.Is(err, fs.ErrPermission):
			complain("the hook is off, since the settings are read-only here; register it with: agentctl setup gemini")
		default:
			complain("the hook is off: %s: %v", file.Path, err)
		}
	}
}
