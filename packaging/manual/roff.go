package main

import (
	"fmt"
	"strings"
)

// page is what a help text does not say about its command.
type page struct {
	words   []string
	section int
	summary string
	related []string
}

func (p page) name() string { return strings.Join(p.words, "-") }

var escapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`)

// roff makes a line of text, which no leading dot can turn into a request.
func roff(text string) string { return `\&` + escapes.Replace(text) + "\n" }

func verbatim(lines []string) string {
	text := ".nf\n"
	for _, line := range lines {
		text += roff(strings.TrimPrefix(line, "  "))
	}
	return text + ".fi\n"
}

func prose(lines []string) (text string) {
	for _, line := range lines {
		switch {
		case line == "":
			text += ".PP\n"
		case line[0] == ' ' || line[0] == '\t':
			text += ".RS\n" + verbatim([]string{line}) + ".RE\n"
		default:
			text += roff(line)
		}
	}
	return strings.TrimSuffix(text, ".PP\n")
}

func (p page) render(parts []part) string {
	var synopsis, lists, examples string
	for _, part := range parts[1:] {
		switch {
		case part.heading == "Usage":
			synopsis = verbatim(part.lines)
		case part.listsCommands() || strings.HasSuffix(part.heading, "Flags"):
			lists += ".SH " + strings.NewReplacer("AVAILABLE ", "", "FLAGS", "OPTIONS").Replace(strings.ToUpper(part.heading)) + "\n"
			for _, e := range part.entries() {
				lists += ".TP\n\\fB" + escapes.Replace(e.term) + "\\fR\n" + roff(e.text)
			}
		default:
			examples += ".SH " + strings.ToUpper(part.heading) + "\n" + verbatim(part.lines)
		}
	}
	return fmt.Sprintf(".TH %s %d \"\" agentd\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", strings.ToUpper(p.name()), p.section, p.name(), escapes.Replace(p.summary)) +
		".SH SYNOPSIS\n" + synopsis + ".SH DESCRIPTION\n" + prose(parts[0].lines) + lists + examples +
		".SH SEE ALSO\n.BR " + strings.Join(p.related, ",\n.BR ") + "\n.PP\nThe whole manual is in share/doc/agentd, under the prefix of the installation.\n"
}
