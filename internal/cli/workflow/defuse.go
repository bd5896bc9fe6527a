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
		return text.OldRunnerCommand().ReplaceAll(line, []byte(`##\u005b${1}`))
	}
	if secret, _ := requestedMask(line); strings.TrimSpace(secret) != "" {
		note(secret)
		return []byte(maskCommand(secret))
	}
	line = text.RunnerCommand().ReplaceAll(line, []byte("${1}: :${2}"))
	return text.OldRunnerCommand().ReplaceAll(line, []byte("## [${1}"))
}
