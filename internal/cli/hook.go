package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
)

// hookTimeout bounds what a stalled daemon, or an input that never ends, can cost a tool call.
const hookTimeout = 5 * time.Second

// agent is how one agent calls hooks after a tool.
type agent struct {
	events   []string
	settings string // where the hook is registered
}

var agents = map[string]agent{
	// A command that fails raises only the second event.
	"claude": {[]string{"PostToolUse", "PostToolUseFailure"}, "~/.claude/settings.json"},
	"codex":  {[]string{"PostToolUse"}, "~/.codex/hooks.json, and trust it with /hooks outside the sandbox"},
	"gemini": {[]string{"AfterTool"}, "~/.gemini/settings.json"},
}

func hookCommand() *cobra.Command {
	var printConfig bool
	names := slices.Sorted(maps.Keys(agents))
	cmd := &cobra.Command{
		Use: "hook " + strings.Join(names, "|"), Short: "Hand an agent's model the new denials", ValidArgs: names,
		Long: `An agent runs this after each tool call. It prints the denials that are new since the last
call, in that agent's format. With nothing to tell, outside a sandbox, or on any failure, it
prints nothing and exits 0.`,
		Example: "  agentctl hook claude --print-config",
		// Agents take status 2 for a verdict on the tool call, so a mistake here must exit 1.
		Args: cobra.ArbitraryArgs,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(names, args[0]) {
				return fmt.Errorf("name one agent: %s", strings.Join(names, ", "))
			}
			if printConfig {
				return printHookConfig(args[0])
			}
			reply := make(chan []byte, 1)
			go func() { reply <- agents[args[0]].answer() }()
			select {
			case line := <-reply:
				_, _ = os.Stdout.Write(line) // the agent may be gone
			case <-time.After(hookTimeout):
			}
			return nil
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		say("%v; see 'agentctl hook --help'", err)
		return exitStatus(1)
	})
	cmd.Flags().BoolVar(&printConfig, "print-config", false, "print the settings that register the hook")
	return cmd
}

// answer reads the agent's call, and returns the reply or nothing.
func (a agent) answer() []byte {
	// The input is read first. An agent may take a closed pipe for a failure; and asking for the new denials marks
	// them as told, which must not happen unless a reply can carry them.
	call, err := readHookCall(os.Stdin)
	if err != nil || !slices.Contains(a.events, call.Event) {
		return nil
	}
	client, err := api.Inside()
	if err != nil {
		return nil
	}
	x, err := client.ExplainNew()
	if err != nil || x.Denials == 0 && len(x.Notes) == 0 {
		return nil
	}
	denials := explain.Text(x, "since the last report")
	line, _ := json.Marshal(map[string]map[string]string{ // strings always encode
		"hookSpecificOutput": {"hookEventName": call.Event, "additionalContext": denials},
	})
	return append(line, '\n')
}

func printHookConfig(name string) error {
	type handler struct {
		Type    string `json:"type"`
		Command string `json:"command"`
	}
	type entry struct { // with no matcher, it is for every tool
		Hooks []handler `json:"hooks"`
	}
	hooks := map[string][]entry{}
	for _, event := range agents[name].events {
		hooks[event] = []entry{{[]handler{{"command", "agentctl hook " + name}}}}
	}
	say("merge this into %s", agents[name].settings)
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(map[string]map[string][]entry{"hooks": hooks})
}
