package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/agent"
)

const (
	// hookTimeout bounds what a stalled daemon, or an input that never ends, can cost a tool call.
	hookTimeout = 5 * time.Second
	// answerTime is how long after a request the hook waits for a person. Gemini CLI gives a hook a minute.
	answerTime = 30 * time.Second
)

func hookCommand() *cobra.Command {
	var printConfig bool
	names := agent.Names()
	cmd := &cobra.Command{
		Use: "hook " + strings.Join(names, "|"), Short: "Hand an agent's model the new denials", ValidArgs: names,
		Long: `An agent runs this after each tool call. It prints the denials that are new since the last
call, in that agent's format. If a request is pending, it first waits a little for the answer. With
nothing to tell, outside a sandbox, or on any failure, it prints nothing and exits 0.`,
		Example: "  agentctl hook claude --print-config",
		// Agents take status 2 for a verdict on the tool call, so a mistake here must exit 1.
		Args: cobra.ArbitraryArgs,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(names, args[0]) {
				return fmt.Errorf("name one agent: %s", strings.Join(names, ", "))
			}
			a, _ := agent.Named(args[0])
			if printConfig {
				say("merge this into %s, or run: agentctl setup %s", a.HookFile, a.Name)
				_, err := os.Stdout.Write(a.HookSettings())
				return err
			}
			reply, timeout := make(chan []byte, 1), time.NewTimer(hookTimeout)
			go func() { reply <- answerHook(a, timeout) }()
			select {
			case line := <-reply:
				_, _ = os.Stdout.Write(line) // the agent may be gone
			case <-timeout.C:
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

// answerHook reads the agent's call, and returns the reply or nothing. It puts the timeout off while it waits.
func answerHook(a agent.Agent, timeout *time.Timer) []byte {
	// The input is read first. An agent may take a closed pipe for a failure; and asking for the new denials marks
	// them as told, which must not happen unless a reply can carry them.
	call, err := readHookCall(os.Stdin)
	if err != nil || !slices.Contains(a.Events, call.Event) {
		return nil
	}
	client, err := api.Inside()
	if err != nil {
		return nil
	}
	failed := call.Event == a.Failure || a.Failure == "" && call.looksFailed
	x, err := client.ExplainNew(api.HookCall{Failed: failed, WouldWait: true})
	if api.Conflict.Is(err) {
		holdTurn(client, timeout)
		x, err = client.ExplainNew(api.HookCall{Failed: failed})
	}
	if err != nil || x.Empty() {
		return nil
	}
	denials := explain.Text(x, "since the last report")
	line, _ := json.Marshal(map[string]map[string]string{ // strings always encode
		"hookSpecificOutput": {"hookEventName": call.Event, "additionalContext": denials},
	})
	return append(line, '\n')
}

// holdTurn waits for an answer while the newest pending request is young.
func holdTurn(client *api.Client, timeout *time.Timer) {
	pending, _ := client.AwaitRequests("", nil, 0) // an error comes again with the next call
	if len(pending) == 0 {
		return
	}
	wait := min(max(answerTime-time.Since(pending[len(pending)-1].Time), 0), answerTime)
	timeout.Reset(wait + hookTimeout)
	awaitAnswer(client, "", pending, time.Now().Add(wait))
}
