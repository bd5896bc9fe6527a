// Package workflow stands between a sandbox and a GitHub Actions runner, which takes orders from what a step prints
// and from files that it names. The only orders that get through are those to mask a secret and to set an output.
package workflow

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

// maxLine is the longest line that is passed on.
const maxLine = 16 << 20

// The runner reads two forms of a command, in any case. Each may have properties, which mean
// nothing to add-mask.
var (
	maskLine    = text.LazyRegexp(`(?is)^[\s\v\x{85}\pZ]*::add-mask(?: .*?)?::(.*)`)
	oldMaskLine = text.LazyRegexp(`(?is)##\[add-mask(?: [^\]]*)?\](.*)`)
	// The script's two streams arrive as one, so an unfinished line of the other may come first. The
	// value must look like a secret, or showing a script's source would mask parts of it.
	joinedMaskLine = text.LazyRegexp(`(?i)::add-mask::([\w+/=.~:@%-]{8,})$`)

	unescape    = strings.NewReplacer("%0D", "\r", "%0A", "\n", "%25", "%")
	oldUnescape = strings.NewReplacer("%0D", "\r", "%0A", "\n", "%25", "%", "%3B", ";", "%5D", "]")
	escape      = strings.NewReplacer("\r", "%0D", "\n", "%0A", "%", "%25", "]", "%5D")
)

// relay writes to a runner that has been told to ignore commands.
type relay struct {
	*bufio.Writer
	// token resumes the commands. The sandbox never sees it.
	token string
	note  func(secret string)
}

// Relay copies in to out until it ends, and notes each secret that it is asked to mask.
func Relay(out io.Writer, in io.Reader, note func(secret string)) error {
	r := relay{Writer: bufio.NewWriter(out), token: rand.Text(), note: note}
	r.stopCommands()
	if err := eachLine(r.Writer, in, r.pass); err != nil {
		return err
	}
	r.resumeCommands()
	return r.Flush()
}

func (r relay) stopCommands()   { fmt.Fprintf(r, "::stop-commands::%s\n", r.token) }
func (r relay) resumeCommands() { fmt.Fprintf(r, "::%s::\n", r.token) }

// eachLine has pass write each line to out, which it flushes before it waits for more. To the runner a carriage
// return ends a line too. The last line is ended, or later output could complete a command.
func eachLine(out *bufio.Writer, in io.Reader, pass func(line []byte, ending string)) error {
	var line []byte
	finish := func(ending string) {
		if len(line) > maxLine {
			fmt.Fprintf(out, "agentctl: a line of more than %d MiB was left out\n", maxLine>>20)
		} else {
			pass(line, ending)
		}
		line = line[:0]
	}
	chunk := make([]byte, 64<<10)
	for {
		// A failed write shows here, since the writer keeps its error.
		if err := out.Flush(); err != nil {
			return err
		}
		n, err := in.Read(chunk)
		data := chunk[:n]
		for end := bytes.IndexAny(data, "\r\n"); end >= 0; end = bytes.IndexAny(data, "\r\n") {
			line = extend(line, data[:end])
			finish(string(data[end]))
			data = data[end+1:]
		}
		line = extend(line, data)
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
	}
	if len(line) > 0 {
		finish("\n")
	}
	return out.Flush()
}

// extend stops adding to a line once that is too long.
func extend(line, more []byte) []byte {
	if len(line) > maxLine {
		return line
	}
	return append(line, more...)
}

func (r relay) pass(line []byte, ending string) {
	secret, found := requestedMask(line)
	switch {
	case !found:
		fmt.Fprintf(r, "%s%s", line, ending)
	case strings.TrimSpace(secret) != "":
		// The commands are resumed for one line, which is written here and not by the sandbox.
		r.note(secret)
		r.resumeCommands()
		fmt.Fprintln(r, maskCommand(secret))
		r.stopCommands()
	}
}

func requestedMask(line []byte) (secret string, found bool) {
	if !bytes.Contains(bytes.ToLower(line), []byte("add-mask")) { // far quicker than the patterns
		return "", false
	}
	if match := maskLine().FindSubmatch(line); match != nil {
		return unescape.Replace(string(match[1])), true
	}
	if match := oldMaskLine().FindSubmatch(line); match != nil {
		return oldUnescape.Replace(string(match[1])), true
	}
	if match := joinedMaskLine().FindSubmatch(line); match != nil {
		return unescape.Replace(string(match[1])), true
	}
	return "", false
}

func maskCommand(secret string) string {
	// If a secret's first character makes the runner miss the second ::, it looks for an old-style
	// command anywhere in the line. Those end in ], which only the old style can escape.
	if strings.Contains(secret, "]") {
		return "##[add-mask]" + escape.Replace(secret)
	}
	return "::add-mask::" + escape.Replace(secret)
}

// Annotate prints a message of agentctl's own, which the runner shows as an error, a warning or a notice.
func Annotate(level, message string) {
	message = text.Line(text.Clip(message, text.MaxMessage))
	fmt.Printf("::%s::agentd: %s\n", level, strings.ReplaceAll(message, "%", "%25"))
}
