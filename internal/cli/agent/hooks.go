package agent

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// hookGroup is an entry of an event's list. With no matcher, it is for every tool.
type hookGroup struct {
	Hooks []hook `json:"hooks"`
}

type hook struct {
	Type    string `json:"type"`
	Command string `json:"command"`
}

func hookCommand(agent string) string { return "agentctl hook " + agent }

func (h hook) isOurs() bool {
	words := strings.Fields(h.Command)
	return len(words) == 3 && path.Base(words[0]) == "agentctl" && words[1] == "hook"
}

func groupFor(agent string) hookGroup { return hookGroup{[]hook{{"command", hookCommand(agent)}}} }

func hooksFor(agent string, events []string) map[string][]hookGroup {
	hooks := map[string][]hookGroup{}
	for _, event := range events {
		hooks[event] = []hookGroup{groupFor(agent)}
	}
	return hooks
}

// HookSettings returns the text of settings that only register the hook.
func (a Agent) HookSettings() []byte {
	type settings struct {
		Hooks map[string][]hookGroup `json:"hooks"`
	}
	text, _ := json.MarshalIndent(settings{hooksFor(a.Name, a.Events)}, "", "  ") // it has only text
	return append(text, '\n')
}

// registeredAt returns which of an event's groups in a file has the hook, or -1.
func registeredAt(file, event string) int {
	settings, _ := readTree(file) // then it has none
	groups := typed[map[string][]hookGroup](at(settings, "hooks"))[event]
	return slices.IndexFunc(groups, func(g hookGroup) bool { return slices.ContainsFunc(g.Hooks, hook.isOurs) })
}

func (d *document) addHooks(agent string, events []string) error {
	hooks, ok := d.member(d.root, 1, "hooks", "{}").(*hujson.Object)
	if !ok {
		return fmt.Errorf(wrongType, "hooks", "an object")
	}
	for _, event := range events {
		groups, ok := d.member(hooks, 2, event, "[]").(*hujson.Array)
		if !ok {
			return fmt.Errorf(wrongType, event, "a list")
		}
		hasOurs := func(v hujson.Value) bool { return slices.ContainsFunc(valueOf[hookGroup](v).Hooks, hook.isOurs) }
		if !slices.ContainsFunc(groups.Elements, hasOurs) {
			text, _ := json.Marshal(groupFor(agent)) // it has only text
			d.append(groups, 3, text)
		}
	}
	return nil
}

// removeHooks also takes away each list and object that only the hook was in.
func (d *document) removeHooks() {
	removeMembers(d.root, func(name string, hooks hujson.Value) bool {
		return name == "hooks" && removeMembers(hooks.Value, func(_ string, groups hujson.Value) bool {
			return removeElements(groups.Value, func(group hujson.Value) bool {
				handlers := group.Find("/hooks")
				return handlers != nil &&
					removeElements(handlers.Value, func(h hujson.Value) bool { return valueOf[hook](h).isOurs() })
			})
		})
	})
}
