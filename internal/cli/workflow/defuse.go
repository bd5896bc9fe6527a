package workflow

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

// commands are all that the runner knows.
const commands = `(add-(?:mask|matcher|path)|debug|echo|endgroup|error|group|internal-set-repo-path|notice|` +
	`remove-matcher|save-state|set-(?:env|output)|stop-commands|warning)`

var (
	newCommand = text.LazyRegexp(`(?i)^([\s\v\x{85}\pZ]*)::` + commands + `\b`)
	oldCommand = text.LazyRegexp(`(?i)##\[` + commands + `\b`)
)

// Defuse is Relay for output that a program may read in place of the runner. So it adds no line, and changes only those
// that the runner would take for a command. A line of JSON keeps its meaning.
func Defuse(out io.Writer, in io.Reader, note func(secret string)) error {
	w := bufio.NewWriter(out)
	return eachLine(w, in, func(line []byte, ending string) {
		fmt.Fprintf(w, "%s%s", defused(line, note), ending)
	})
}

func defused(line []byte, note func(secret string)) []byte {
	if !bytes.Contains(line, []byte("::")) && !bytes.Contains(line, []byte("##[")) {
		return line
	}
	if json.Valid(line) { // it can hold these only in a string, and so not at its start
		return oldCommand().ReplaceAll(line, []byte(`##\u005b${1}`))
	}
	if secret, _ := requestedMask(line); strings.TrimSpace(secret) != "" {
		note(secret)
		return []byte(maskCommand(secret))
	}
	line = newCommand().ReplaceAll(line, []byte("${1}: :${2}"))
	return oldCommand().ReplaceAll(line, []byte("## [${1}"))
}
