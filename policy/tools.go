package policy

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/units"
)

// ToolPath is where a tool's program is looked for, and the PATH that it gets.
const ToolPath = "/usr/local/bin:/usr/bin:/bin"

const (
	maxTools     = 256
	maxToolBytes = 16 << 20
)

var (
	toolName    = text.LazyRegexp(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	placeholder = text.LazyRegexp(`\{([0-9]+)\}`)
)

// Tool is a command that a sandbox may have run outside.
type Tool struct {
	Description string `json:"description,omitempty"`
	// Command has {N} for the call's Nth argument. Once bound, its program is an absolute path.
	Command []string `json:"command"`
	// Args has an entry for each argument: the regular expression that all of it must match, or "".
	Args     []string          `json:"args,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Timeout  time.Duration     `json:"timeout"`
	MaxLines int64             `json:"max_lines"`
	MaxBytes int64             `json:"max_bytes"`
	// Ask says that each call needs a person's approval.
	Ask  bool   `json:"ask,omitempty"`
	File string `json:"file"`
	Line int    `json:"line"`
}

// sortedTools yields the tools in the order of their names.
func (r *Rules) sortedTools(yield func(string, Tool) bool) {
	for _, name := range slices.Sorted(maps.Keys(r.Tools)) {
		if !yield(name, r.Tools[name]) {
			return
		}
	}
}

// errorf returns an [*Error] at the tool of this name.
func (t Tool) errorf(name, format string, args ...any) *Error {
	return errorf(t.File, t.Line, "tools.%s: %s", name, fmt.Sprintf(format, args...))
}

func (d *document) readTools(n *yaml.Node) error {
	d.noTools = n.Kind == yaml.ScalarNode && n.Value == "none"
	if d.noTools {
		return nil
	}
	d.tools = map[string]Tool{}
	return d.pairs(n, "tools", func(key, value *yaml.Node) (err error) {
		if len(d.tools) == maxTools {
			return d.errorAt(key, "more than %d tools; let one take an argument that chooses", maxTools)
		}
		if !toolName().MatchString(key.Value) {
			return d.errorAt(key, "%q cannot name a tool; "+
				"use up to 63 letters, digits, dots, dashes and underscores", key.Value)
		}
		d.tools[key.Value], err = d.readTool(key, value)
		return err
	})
}

func (d *document) readTool(key, n *yaml.Node) (Tool, error) {
	t := Tool{Timeout: 30 * time.Second, MaxLines: 1000, MaxBytes: 64 << 10, File: d.file, Line: key.Line}
	t.Env = map[string]string{}
	what, patterns := "tools."+key.Value, map[string]string{}
	size := func(s string) (int64, bool) {
		bytes, ok := units.Bytes(s)
		return bytes, ok && bytes <= maxToolBytes
	}
	known := d.values(what+".", map[string]setter{
		"description": d.counted(trimmed(&t.Description)),
		"ask":         boolean(&t.Ask),
		"timeout":     parsed(&t.Timeout, timeFrom(1), "a time with its unit, such as 5s or 2m"),
		"max_lines":   parsed(&t.MaxLines, countUpTo(math.MaxInt64), "a whole number from 1 up, such as 200"),
		"max_bytes":   parsed(&t.MaxBytes, size, "a size of up to 16MiB, such as 64KiB"),
	})
	known["args"] = d.texts(what+".args", patterns)
	known["env"] = d.texts(what+".env", t.Env)
	known["command"] = func(n *yaml.Node) error {
		return d.list(n, what+".command", d.value(what+".command", d.counted(appended(&t.Command, anyText))))
	}
	if err := d.mapping(n, what, known); err != nil {
		return t, err
	}
	if err := t.check(patterns); err != nil {
		return t, t.errorf(key.Value, "%v", err)
	}
	return t, nil
}

// texts returns the reader of a mapping from names to single values.
func (d *document) texts(what string, into map[string]string) reader {
	return func(n *yaml.Node) error {
		return d.pairs(n, what, func(key, value *yaml.Node) error {
			if !isVariable(key.Value) {
				return d.errorAt(key, "%q cannot be a key of %s", key.Value, what)
			}
			return d.value(what, func(s string) error {
				into[key.Value] = s
				return d.grow(len(s) + 1)
			})(value)
		})
	}
}

// checkNoTools refuses whatever would run outside the sandbox, if a file has tools: none.
func (l *loader) checkNoTools() error {
	if l.noTools == nil {
		return nil
	}
	who, fix := l.noTools.Name, "remove one of the two"
	if l.noTools.Fixed {
		who, fix = "the administrator's baseline", "remove it"
	}
	why := who + " has tools: none, so nothing may run outside the sandbox"
	for name, t := range l.rules.sortedTools {
		return t.errorf(name, "%s; %s", why, fix)
	}
	for _, rule := range l.rules.List {
		if rule.Kind == GitAllow {
			return l.rules.errorAt(rule, "%s, as %s would; %s", why, rule.Name, fix)
		}
	}
	for _, c := range l.rules.Credentials {
		if c.Command != nil {
			return c.Errorf("%s; take the value from a variable or a file", why)
		}
	}
	return nil
}

// argumentIn returns the number of the argument that a word of a command stands for, or 0.
func argumentIn(word string) int {
	if m := placeholder().FindStringSubmatch(word); m != nil && m[0] == word {
		number, _ := strconv.ParseUint(m[1], 10, 6)
		return int(number)
	}
	return 0
}

func (t *Tool) check(patterns map[string]string) error {
	if len(t.Command) == 0 || t.Command[0] == "" {
		return errors.New("it has no program; write command: [PROGRAM, ARGUMENT, …]")
	}
	switch program := t.Command[0]; {
	case placeholder().MatchString(program):
		return errors.New("the sandbox must not choose the program; name it")
	case strings.Contains(program, "/") && isRelative(program):
		return fmt.Errorf("%q is relative, and a tool does not run in the workspace; start it with / or ~/", program)
	}
	used := map[int]bool{}
	for _, word := range t.Command[1:] {
		if number := argumentIn(word); number > 0 {
			used[number] = true
		} else if placeholder().MatchString(word) {
			return fmt.Errorf(`in %q, {N} must be a whole argument, counted from 1; `+
				`write it as an entry of its own, such as "{1}"`, word)
		}
	}
	for number := 1; number <= len(used); number++ {
		pattern, given := patterns[strconv.Itoa(number)]
		delete(patterns, strconv.Itoa(number))
		_, err := regexp.Compile(pattern)
		_, anchored := compileAnchored(pattern)
		switch {
		case !used[number]:
			return fmt.Errorf("the command leaves out {%d}; number the arguments from 1, with no gap", number)
		case given && pattern == "":
			return fmt.Errorf("the pattern for argument %d is empty; give one, or remove it", number)
		case err != nil || anchored != nil:
			return fmt.Errorf("the pattern for argument %d: %w", number, errors.Join(err, anchored))
		}
		t.Args = append(t.Args, pattern)
	}
	for key := range patterns {
		return fmt.Errorf("args has %q, and the command no {%[1]s}; use the number of one of its arguments", key)
	}
	return nil
}

func compileAnchored(pattern string) (*regexp.Regexp, error) {
	return regexp.Compile(`(?s)\A(?:` + pattern + `)\z`)
}

// Expand returns the command line for a call, or why the arguments are refused.
func (t Tool) Expand(args []string) ([]string, error) {
	if len(args) != len(t.Args) {
		return nil, fmt.Errorf("the number of its arguments is %d, not %d", len(t.Args), len(args))
	}
	for i, arg := range args {
		if strings.HasPrefix(arg, "-") || strings.ContainsRune(arg, 0) {
			return nil, fmt.Errorf("argument %d begins with - or holds a NUL, and could be taken for an option", i+1)
		}
		if pattern, err := compileAnchored(t.Args[i]); t.Args[i] != "" && (err != nil || !pattern.MatchString(arg)) {
			return nil, fmt.Errorf("argument %d must match %s", i+1, t.Args[i])
		}
	}
	line := slices.Clone(t.Command)
	for i, word := range line {
		if number := argumentIn(word); number > 0 {
			line[i] = args[number-1]
		}
	}
	return line, nil
}

// ToolWaits reports whether a call, spelt as its tool's name, a space and a digest of its arguments,
// still needs approval.
func (r *Rules) ToolWaits(call string) bool {
	name, _, _ := strings.Cut(call, " ")
	return r.Tools[name].Ask && !r.lists(ToolApproved, call)
}
