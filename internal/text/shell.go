package text

import "strings"

// Quote returns s in single quotes, as one word for a shell.
func Quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// Command joins arguments so that their bounds can be seen. It is for showing them: a * stays unquoted.
func Command(args []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./*-"
	words := make([]string, len(args))
	for i, arg := range args {
		if arg == "" || strings.Trim(arg, plain) != "" {
			arg = Quote(arg)
		}
		words[i] = arg
	}
	return strings.Join(words, " ")
}
