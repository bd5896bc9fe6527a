// Package workflow passes a sandbox's output to a GitHub Actions runner, which takes orders from
// what a step prints. The only order that gets through is the one to mask a secret.
package workflow

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// maxLine is the longest line that is passed on.
const maxLine = 16 << 20

// The runner reads two forms of a command, in any case. Each may have properties, which mean
// nothing to add-mask.
var (
	maskLine    = regexp.MustCompile(`(?is)^[\s\v\x{85}\pZ]*::add-mask(?: .*?)?::(.*)`)
	oldMaskLine = regexp.MustCompile(`(?is)##\[add-mask(?: [^\]]*)?\](.*)`)
	// The script's two streams arrive as one, so an unfinished line of the other may come first. The
	// value must look like a secret, or showing a script's source would mask parts of it.
	joinedMaskLine = regexp.MustCompile(`(?i)::add-mask::([\w+/=.~:@%-]{8,})$`)

	unescape    = strings.NewReplacer("%0D", "\r", "%0A", "\n", "%25", "%")
	oldUnescape = strings.NewReplacer("%0D", "\r", "%0A", "\n", "%25", "%", "%3B", ";", "%5D", "]")
	escape      = strings.NewReplacer("\r", "%0D", "\n", "%0A", "%", "%25", "]", "%5D")
)

// relay writes to a runner that has been told to ignore commands.
type relay struct {
	*bufio.Writer
	// token resumes the commands. The sandbox never sees it.
	token   string
	secrets *Secrets
}

// Relay copies in to out until it ends, and returns the secrets that it was asked to mask.
func Relay(out io.Writer, in io.Reader) (*Secrets, error) {
	r := relay{Writer: bufio.NewWriter(out), token: rand.Text(), secrets: &Secrets{}}
	r.stopCommands()
	var line []byte
	chunk := make([]byte, 64<<10)
	for {
		// A failed write shows here, since the writer keeps its error.
		if err := r.Flush(); err != nil {
			return nil, err
		}
		n, err := in.Read(chunk)
		line = r.passLines(line, chunk[:n])
		if err == io.EOF {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	if len(line) > 0 {
		r.pass(line, '\n')
	}
	r.resumeCommands()
	return r.secrets, r.Flush()
}

func (r relay) stopCommands()   { fmt.Fprintf(r, "::stop-commands::%s\n", r.token) }
func (r relay) resumeCommands() { fmt.Fprintf(r, "::%s::\n", r.token) }

// passLines passes on each line that data completes, and returns the start of the next. To the runner a
// carriage return ends a line too.
func (r relay) passLines(line, data []byte) []byte {
	for {
		end := bytes.IndexAny(data, "\r\n")
		if end < 0 {
			return extend(line, data)
		}
		r.pass(extend(line, data[:end]), data[end])
		line, data = line[:0], data[end+1:]
	}
}

// extend stops adding to a line once that is too long.
func extend(line, more []byte) []byte {
	if len(line) > maxLine {
		return line
	}
	return append(line, more...)
}

func (r relay) pass(line []byte, ending byte) {
	if len(line) > maxLine {
		fmt.Fprintf(r, "agentctl: a line of more than %d MiB was left out\n", maxLine>>20)
		return
	}
	if secret, found := requestedMask(line); found {
		r.mask(secret)
		return
	}
	_, _ = r.Write(line) // the writer keeps its error
	_ = r.WriteByte(ending)
}

func requestedMask(line []byte) (secret string, found bool) {
	if !bytes.Contains(bytes.ToLower(line), []byte("add-mask")) { // far quicker than the patterns
		return "", false
	}
	if match := maskLine.FindSubmatch(line); match != nil {
		return unescape.Replace(string(match[1])), true
	}
	if match := oldMaskLine.FindSubmatch(line); match != nil {
		return oldUnescape.Replace(string(match[1])), true
	}
	if match := joinedMaskLine.FindSubmatch(line); match != nil {
		return unescape.Replace(string(match[1])), true
	}
	return "", false
}

// mask resumes the commands for one line, which is written here and not by the sandbox.
func (r relay) mask(secret string) {
	if strings.TrimSpace(secret) == "" {
		return
	}
	r.secrets.add(secret)
	command := "::add-mask::"
	// If a secret's first character makes the runner miss the second ::, it looks for an old-style
	// command anywhere in the line. Those end in ], which only the old style can escape.
	if strings.Contains(secret, "]") {
		command = "##[add-mask]"
	}
	r.resumeCommands()
	fmt.Fprintf(r, "%s%s\n", command, escape.Replace(secret))
	r.stopCommands()
}
