// Command manual writes man pages from what the built programs print for --help, so that the two
// cannot differ and the programs carry no generator.
//
//	manual DIR AGENTCTL AGENTD
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: manual DIR AGENTCTL AGENTD")
		os.Exit(2)
	}
	dir := os.Args[1]
	err := errors.Join(
		write(dir, os.Args[2], page{words: []string{"agentctl"}, section: 1, summary: "Confine a command, or a process that is already running", related: []string{"agentd (8)"}}),
		write(dir, os.Args[3], page{words: []string{"agentd"}, section: 8, summary: "Confine process trees in the kernel", related: []string{"agentctl (1)"}}),
	)
	if err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

// write writes the page of a command, and those of the commands beneath it.
func write(dir, program string, p page) error {
	cmd := exec.Command(program, slices.Concat(p.words[1:], []string{"--help"})...)
	cmd.Env = []string{} // defaults must not come from whoever builds
	help, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", cmd, err)
	}
	parts := parse(string(help))
	parent := fmt.Sprintf("%s (%d)", p.name(), p.section)
	for _, c := range commands(parts) {
		if c.term == "help" || slices.Contains(p.words, "completion") {
			continue
		}
		child := page{words: append(slices.Clone(p.words), c.term), section: p.section, summary: c.text, related: []string{parent}}
		if err := write(dir, program, child); err != nil {
			return err
		}
		p.related = append(p.related, fmt.Sprintf("%s (%d)", child.name(), p.section))
	}
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, err = z.Write([]byte(p.render(parts)))
	folder := filepath.Join(dir, fmt.Sprint("man", p.section))
	if err := errors.Join(err, z.Close(), os.MkdirAll(folder, 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, fmt.Sprintf("%s.%d.gz", p.name(), p.section)), packed.Bytes(), 0o644)
}

// part is what stands under one heading of a help text. The first has none.
type part struct {
	heading string
	lines   []string
}

func parse(help string) []part {
	parts := []part{{}}
	for line := range strings.SplitSeq(help, "\n") {
		heading, isHeading := strings.CutSuffix(line, ":")
		switch {
		case isHeading && !strings.HasPrefix(line, " ") && (len(parts) > 1 || heading == "Usage"):
			parts = append(parts, part{heading: heading})
		case len(parts) == 1 || strings.HasPrefix(line, " "):
			last := &parts[len(parts)-1]
			last.lines = append(last.lines, line)
		}
	}
	return parts
}

// entry is a flag or a command, and what is said of it.
type entry struct{ term, text string }

func (p part) listsCommands() bool { return strings.HasSuffix(p.heading, "Commands") }

func (p part) entries() (all []entry) {
	for _, line := range p.lines {
		line = strings.TrimSpace(line)
		if p.listsCommands() {
			term, text, _ := strings.Cut(line, " ")
			all = append(all, entry{term, strings.TrimSpace(text)})
		} else if term, text, _ := strings.Cut(line, "  "); strings.HasPrefix(term, "-") || all == nil {
			all = append(all, entry{term, strings.TrimSpace(text)})
		} else {
			all[len(all)-1].text += " " + line
		}
	}
	return all
}

func commands(parts []part) (all []entry) {
	for _, p := range parts {
		if p.listsCommands() {
			all = append(all, p.entries()...)
		}
	}
	return all
}
