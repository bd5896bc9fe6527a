package workflow

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

// The variables that name the files through which a step gives the runner orders.
const (
	envFile     = "GITHUB_ENV"
	pathFile    = "GITHUB_PATH"
	stateFile   = "GITHUB_STATE"
	outputFile  = "GITHUB_OUTPUT"
	summaryFile = "GITHUB_STEP_SUMMARY"
)

// value is an entry of $GITHUB_OUTPUT or its like.
type value struct{ name, text string }

var valueStart = text.LazyRegexp(`^([\w.-]+)(?:=(.*)|<<(.+))$`)

// parseValues quotes nothing in its errors, since a value may be a secret.
func parseValues(list string) (values []value, _ error) {
	lines := strings.Split(list, "\n")
	for i := 0; i < len(lines); i++ {
		if lines[i] == "" {
			continue
		}
		match := valueStart().FindStringSubmatch(lines[i])
		if match == nil {
			return values, fmt.Errorf("line %d is neither NAME=VALUE nor NAME<<DELIMITER", i+1)
		}
		v := value{match[1], match[2]}
		if delimiter := match[3]; delimiter != "" {
			rest := lines[i+1:]
			end := slices.Index(rest, delimiter)
			if end < 0 {
				return values, fmt.Errorf("the delimiter of line %d does not come again", i+1)
			}
			v.text = strings.Join(rest[:end], "\n")
			i += end + 1
		}
		values = append(values, v)
	}
	return values, nil
}

// set adds values to the file that a variable names, with a delimiter that none of them can hold.
func set(variable string, values ...value) error {
	var list strings.Builder
	delimiter := rand.Text()
	for _, v := range values {
		fmt.Fprintf(&list, "%s<<%s\n%s\n%[2]s\n", v.name, delimiter, v.text)
	}
	return tell(variable, list.String())
}

// SetOutput sets an output of the step.
func SetOutput(name, text string) error { return set(outputFile, value{name, text}) }

// Summarize adds Markdown to the job's summary.
func Summarize(markdown string) error { return tell(summaryFile, markdown) }

func tell(variable, addition string) error {
	if err := appendTo(os.Getenv(variable), addition); err != nil {
		return fmt.Errorf("write to $%s: %w", variable, err)
	}
	return nil
}

func appendTo(name, addition string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(addition)
	return errors.Join(err, file.Close())
}
