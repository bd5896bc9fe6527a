package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize = 1 << 20
	// maxBrackets bounds how deep the parser of JSON recurses.
	maxBrackets = 50_000
)

// lineEnds matters for comments, which the parsers end at a line feed alone.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// load reads a file: TOML if its name says so, and otherwise JSON. prefix starts the name of each of its keys.
func (c *converter) load(name, prefix string) (*object, error) {
	text, err := read(name)
	if err != nil {
		return nil, err
	}
	parse := parseJSON
	if isTOML(name) {
		parse = parseTOML
	}
	value, err := parse(text)
	if err != nil {
		return nil, explainText(name, text, err)
	}
	if value.Value.Kind() != '{' {
		return nil, errors.New("it is not a JSON object; give the whole settings file")
	}
	return c.newObject(prefix, value), nil
}

func isTOML(name string) bool { return strings.HasSuffix(strings.ToLower(name), ".toml") }

func read(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", fmt.Errorf("%w; check the path", errors.Unwrap(err))
	}
	defer f.Close()
	decoded := transform.NewReader(f, unicode.BOMOverride(transform.Nop))
	raw, err := io.ReadAll(io.LimitReader(decoded, maxSize+1))
	text := string(raw)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w; check the path", err)
	case len(text) > maxSize:
		return "", errors.New("it is larger than 1 MiB; check the path")
	case strings.ContainsRune(text, utf8.RuneError), strings.ContainsRune(text, 0):
		return "", errors.New("it is not UTF-8 text; save it as UTF-8")
	case strings.TrimSpace(text) == "":
		return "", errors.New("it is empty; check the path")
	}
	return lineEnds.Replace(text) + "\n", nil
}

// parseJSON takes comments, and commas at the end of a list.
func parseJSON(text string) (hujson.Value, error) {
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return hujson.Value{}, errors.New("it has more lists and objects than settings have; check the path")
	}
	value, err := hujson.Parse([]byte(text))
	if err != nil {
		return value, fmt.Errorf("it is not valid JSON at %s; correct it",
			shown(strings.TrimPrefix(err.Error(), "hujson: ")))
	}
	value.Standardize()
	return value, nil
}

// parseTOML returns the same data as JSON, so that one reader serves both.
func parseTOML(text string) (hujson.Value, error) {
	table := map[string]any{}
	if err := toml.Unmarshal([]byte(text), &table); err != nil {
		place := ""
		if e, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := e.Position()
			place = fmt.Sprintf(" at line %d, column %d", line, column)
		}
		return hujson.Value{}, fmt.Errorf("it is not valid TOML%s: %s; correct it",
			place, shown(strings.TrimPrefix(err.Error(), "toml: ")))
	}
	asJSON, err := json.Marshal(table)
	if err != nil {
		return hujson.Value{}, errors.New("it has a value that no setting takes, such as inf or nan; remove that")
	}
	return parseJSON(string(asJSON))
}
