package cli

import (
	"strings"
	"testing"
)

func TestLabelsFromTheVariable(t *testing.T) {
	var flags labelFlags
	if err := flags.Set("job=100%"); err != nil {
		t.Fatal(err)
	}
	for variable, want := range map[string]string{
		"":                        "job=100%",
		"job=1":                   "job=100%",
		",a=1, b = x%2Cy+z ,a=2,": "a=2,b=x,y+z,job=100%",
		"a=x,y":                   "AGENTD_LABELS: entry 2 is not KEY=VALUE",
		"a=5%":                    "AGENTD_LABELS: entry 1 has an invalid URL escape",
		"a=%0A":                   "AGENTD_LABELS: the label a holds a control character",
	} {
		t.Setenv(labelsVariable, variable)
		labels, err := flags.withVariable()
		if err == nil && labels.String() != want || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %q, %v; want %q", variable, labels, err, want)
		}
	}
}
