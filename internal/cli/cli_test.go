package cli

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
)

func TestExitStatuses(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv(api.SocketVariable, "none.sock")
	t.Setenv("SUDO_UID", "")
	if err := os.WriteFile("bad.yaml", []byte("version: 1\nnothing: {}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	defer func(args []string) { os.Args = args }(os.Args)
	for line, want := range map[string]int{
		"check":                   0,
		"check syscall mount":     1,
		"ps":                      1,
		"hook nobody":             1,
		"hook --nothing":          1,
		"ps --nothing":            2,
		"help nothing":            2,
		"completion tcsh":         2,
		"events --since soon":     2,
		"check --policy bad.yaml": 2,
		"run":                     125,
		"run true":                125,
		"exec build true":         125,
	} {
		os.Args = strings.Fields("agentctl " + line)
		if got := Main(); got != want {
			t.Errorf("%s exited %d, want %d", line, got, want)
		}
	}
}

func TestFailOnDenialFailsInDoubt(t *testing.T) {
	denied := api.Summary{Denials: 1}
	for name, row := range map[string]struct {
		outcome
		want exitStatus
	}{
		"clean":          {outcome{}, 0},
		"denied":         {outcome{Summary: denied}, 123},
		"denied earlier": {outcome{Summary: denied}.since(denied), 0},
		"failed as well": {outcome{Summary: denied, status: 3}, 3},
		"events lost":    {outcome{Summary: api.Summary{Lost: 1}}, 123},
		"no summary":     {outcome{summaryErr: io.EOF}, 123},
		"timed out":      {outcome{Summary: api.Summary{Denials: 1, TimedOut: true}}, 124},
	} {
		if got := row.report(true); !errors.Is(got, row.want) {
			t.Errorf("%s: got %v, want %v", name, got, row.want)
		}
	}
}

func TestCopiesOfACredentialStayOutside(t *testing.T) {
	const value = "0123456789abcdefghij"
	values := map[string]string{"KEY": value}
	l := launcher{args: []string{"true"}, env: []string{"A=1", "COPY=Bearer " + value}}
	if err := l.withhold(values); err != nil || !slices.Equal(l.env, []string{"A=1"}) {
		t.Errorf("got %q, %v", l.env, err)
	}
	l.args = []string{"echo", value}
	if err := l.withhold(values); err == nil || strings.Contains(err.Error(), value) {
		t.Errorf("with the value in an argument, got %v", err)
	}
}

func TestLoopbackBypassesProxies(t *testing.T) {
	for env, want := range map[string]string{
		"no_proxy=a":              "no_proxy=a",
		"http_proxy=p":            "http_proxy=p no_proxy=127.0.0.1 NO_PROXY=127.0.0.1",
		"NO_PROXY=a ALL_PROXY=p":  "ALL_PROXY=p no_proxy=a,127.0.0.1 NO_PROXY=a,127.0.0.1",
		"no_proxy=* http_proxy=p": "http_proxy=p no_proxy=* NO_PROXY=*",
	} {
		l := launcher{env: strings.Fields(env)}
		l.bypassProxies()
		if got := strings.Join(l.env, " "); got != want {
			t.Errorf("%s became %s, want %s", env, got, want)
		}
	}
}
