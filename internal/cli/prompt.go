package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
)

func isInteractive() bool { return term.IsTerminal(unix.Stdin) && term.IsTerminal(unix.Stderr) }

// watchRequests calls show once for each request that is still pending when its turn comes. It waits out
// a restart of the daemon.
func watchRequests(client *api.Client, show func(api.Request) error) error {
	const interval = 500 * time.Millisecond
	shown, wasUnreachable := map[string]bool{}, false
	for {
		list, err := client.Pending()
		unreachable := isUnreachable(err)
		if unreachable && !wasUnreachable {
			say("%s; waiting for it", err)
		} else if err != nil && !unreachable && !api.OverQuota.Is(err) {
			return err
		}
		wasUnreachable = unreachable
		i := slices.IndexFunc(list, func(r api.Request) bool { return !shown[r.ID] })
		if i < 0 {
			time.Sleep(interval)
			continue
		}
		shown[list[i].ID] = true
		if err := show(list[i]); err != nil {
			return err
		}
	}
}

// prompt asks about each request.
func prompt(client *api.Client, t api.Term) error {
	const question = "\a\n%s asks to %s\n  request %s, by %s, under %s\n  %s\nApprove? [y]es, [n]o, [s]kip, [q]uit: "
	say("waiting for requests; Ctrl-C ends")
	return watchRequests(client, func(r api.Request) error {
		program := text.Line(strconv.Quote(r.Process.Exe))
		key, err := readKey(fmt.Sprintf(question,
			sandboxOf(r), text.Line(r.Covers()), r.ID, program, text.Line(r.Rule), text.Line(r.Reason)))
		result := "skipped"
		switch key {
		case 'y':
			_, err = client.Approve(r.ID, t)
			result = "approved"
		case 'n':
			_, err = client.Reject(r.ID)
			result = "rejected"
		case 'q':
			fmt.Fprintln(os.Stderr)
			return cmp.Or[error](err, exitStatus(0))
		}
		if err != nil {
			result = "failed: " + text.Line(err.Error())
		}
		fmt.Fprintln(os.Stderr, result)
		return nil
	})
}

// readKey shows a question and returns y, n, s or q. What was typed before the question does not answer it,
// nor does a key among others, as in pasted text or the terminal's reply to an escape sequence.
func readKey(question string) (byte, error) {
	const ctrlC, ctrlD = 3, 4
	before, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return 'q', err
	}
	keys := *before
	keys.Lflag &^= unix.ICANON | unix.ECHO | unix.ISIG
	keys.Cc[unix.VMIN], keys.Cc[unix.VTIME] = 1, 0
	if err := unix.IoctlSetTermios(unix.Stdin, unix.TCSETSF, &keys); err != nil { // discards the input so far
		return 'q', err
	}
	defer unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, before) //nolint:errcheck // fails only if the terminal is gone
	fmt.Fprint(os.Stderr, question)
	typed := make([]byte, 4096)
	for {
		switch n, err := os.Stdin.Read(typed); {
		case err != nil:
			return 'q', fmt.Errorf("read the terminal: %w", err)
		case n != 1:
		case typed[0] == ctrlC || typed[0] == ctrlD:
			return 'q', nil
		case slices.Contains([]byte("ynsq"), typed[0]):
			return typed[0], nil
		}
	}
}
