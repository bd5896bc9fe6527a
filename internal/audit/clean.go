package audit

import "github.com/agentd/agentd/internal/text"

// MaxText bounds each text of an event, in bytes.
const MaxText = 16 << 10

// Texts returns the fields that a sandbox can fill with text of its choice.
func (f *Facts) Texts() [6]*string {
	return [...]*string{&f.Target, &f.Detail, &f.Reason, &f.Process.Exe, &f.From, &f.To}
}

// TextSize returns the length of all [Facts.Texts].
func (f *Facts) TextSize() (size int) {
	for _, s := range f.Texts() {
		size += len(*s)
	}
	return size
}

// Clean makes the text that a sandbox chose fit for JSON.
func (f *Facts) Clean() {
	for _, s := range f.Texts() {
		*s = CleanText(*s)
	}
}

// CleanText clips a text to about [MaxText], and escapes the bytes that are not UTF-8.
func CleanText(s string) string { return text.UTF8(text.Clip(s, MaxText)) }
