package importer

import (
	"fmt"
	"slices"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

// difference is a way in which the policy differs from the settings, and the heading of such remarks.
type difference string

const (
	wider    difference = "Wider"
	leftOut  difference = "Left out, since it would widen"
	dropped  difference = "Not carried over"
	narrower difference = "Narrower"
)

// maxShown is how much of a key or value a remark repeats, so that its reason is never cut off.
const maxShown = 120

var restrictingLists = []policy.Kind{
	policy.FilesDeny, policy.FilesProtect, policy.FilesAsk, policy.NetworkDeny, policy.NetworkAsk,
	policy.SocketsDeny, policy.CommandsDeny, policy.CommandsAsk, policy.EnvDrop,
}

func (c *converter) remark(kind difference, what, why string) {
	remark := text.Line(what + ": " + why + ".")
	// One entry can give several patterns, each with the same remark.
	if !c.said[remark] {
		c.said[remark] = true
		c.remarks[kind] = append(c.remarks[kind], remark)
	}
}

// shown returns text of the settings as it may be repeated: short, and without secrets.
func shown(s string) string { return text.Clip(secret.MaskArgs([]string{s})[0], maxShown) }

// item names one entry of a list in the settings.
func item(o *object, key, value string) string {
	return fmt.Sprintf("%s %q", o.name(key), shown(value))
}

func (c *converter) add(what string, list policy.Kind, pattern, comment string) bool {
	return c.addEntry(what, list, compose.Entry{Pattern: pattern, Comment: comment})
}

// addEntry adds an entry for what the settings hold, and reports whether the policy language has one.
func (c *converter) addEntry(what string, list policy.Kind, e compose.Entry) bool {
	err := c.policy.Add(list, e)
	switch {
	case err == nil:
	case slices.Contains(restrictingLists, list):
		c.remark(wider, what, "this restriction is lost ("+secret.Mask(err.Error())+")")
	default:
		c.remark(dropped, what, secret.Mask(err.Error()))
	}
	return err == nil
}

// offer adds an entry commented out, since it would allow more than the settings did.
func (c *converter) offer(what string, list policy.Kind, pattern, why string) {
	if c.addEntry(what, list, compose.Entry{Pattern: pattern, Off: true, Comment: "Would widen: " + why + "."}) {
		c.remark(leftOut, what, why)
	}
}
