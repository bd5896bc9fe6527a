package cli

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/audit"
)

// labelsVariable gives labels to every sandbox that is started under it.
const labelsVariable = "AGENTD_LABELS"

// labelFlags are the values of --label.
type labelFlags struct{ audit.Labels }

func (f *labelFlags) Type() string { return "string" }

func (f *labelFlags) Set(entry string) (err error) {
	f.Labels, err = audit.ParseLabels(append(f.Entries(), entry))
	return err
}

// register is for the commands that start a sandbox.
func (f *labelFlags) register(cmd *cobra.Command) {
	cmd.Flags().Var(f, "label", "give the sandbox and its events the label `KEY=VALUE`; repeatable")
}

// withVariable returns the labels of a new sandbox: the flags', and the variable's for other keys.
func (f *labelFlags) withVariable() (audit.Labels, error) {
	pairs, err := decodeLabels(os.Getenv(labelsVariable))
	if err != nil {
		return audit.Labels{}, usagef("%s: %v", labelsVariable, err)
	}
	maps.Copy(pairs, f.Map())
	labels, err := audit.NewLabels(pairs)
	if err != nil {
		return audit.Labels{}, usagef("%s: %v", labelsVariable, err)
	}
	return labels, nil
}

// decodeLabels reads the syntax of OTEL_RESOURCE_ATTRIBUTES. So that a script can append to the variable, an empty
// entry is passed over, and the last value of a key counts.
func decodeLabels(list string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, entry := range strings.Split(list, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		key, encoded, ok := strings.Cut(entry, "=")
		if !ok {
			return nil, fmt.Errorf("entry %d is not KEY=VALUE; write a comma in a value as %%2C", i+1)
		}
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if err != nil {
			return nil, fmt.Errorf("entry %d has an %w; write a percent sign as %%25", i+1, err)
		}
		pairs[strings.TrimSpace(key)] = value
	}
	return pairs, nil
}
