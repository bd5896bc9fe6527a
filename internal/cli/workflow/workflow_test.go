package workflow

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
)

// relayed returns what the runner is sent, with the token written as T.
func relayed(t *testing.T, in io.Reader) (string, *Secrets) {
	t.Helper()
	var out strings.Builder
	secrets, err := Relay(&out, in)
	if err != nil {
		t.Fatal(err)
	}
	token := regexp.MustCompile(`^::stop-commands::(\w{20,})\n`).FindStringSubmatch(out.String())
	if token == nil {
		t.Fatalf("the commands were not stopped: %.100q", out.String())
	}
	return strings.ReplaceAll(out.String(), token[1], "T"), secrets
}

func TestOnlyMasksAreCommands(t *testing.T) {
	command := func(line string) string { return "::T::\n" + line + "\n::stop-commands::T\n" }
	for in, want := range map[string]string{
		"a\r\nb":                             "a\r\nb\n",
		"::set-output name=a::b\n":           "::set-output name=a::b\n",
		"a\n::add-mask::s 1\nb\n":            "a\n" + command("::add-mask::s 1") + "b\n",
		" \t\u00a0::ADD-Mask a=b::s::t":      command("::add-mask::s::t"),
		"::add-mask::a%0Ab%250A%5D":          command("::add-mask::a%0Ab%250A%255D"),
		"50%\r::add-mask::s\r::error::e\n":   "50%\r" + command("::add-mask::s") + "::error::e\n",
		"x ##[add-mask]a%3Bb":                command("::add-mask::a;b"),
		"::add-mask::\u0301##[add-path]/x":   command("##[add-mask]\u0301##[add-path%5D/x"),
		"waiting...::add-mask::0123456789\n": command("::add-mask::0123456789"),
		`echo "::add-mask::$TOKEN"` + "\n":   `echo "::add-mask::$TOKEN"` + "\n",
		"::add-mask:: \n":                    "",
	} {
		want = "::stop-commands::T\n" + want + "::T::\n"
		for _, reader := range []io.Reader{strings.NewReader(in), iotest.OneByteReader(strings.NewReader(in))} {
			if got, _ := relayed(t, reader); got != want {
				t.Errorf("%q became %q, want %q", in, got, want)
			}
		}
	}
}

func TestAnEndlessLineIsLeftOut(t *testing.T) {
	got, _ := relayed(t, strings.NewReader("::add-mask::"+strings.Repeat("s", 2*maxLine)+"\nnext\n"))
	if want := "::stop-commands::T\nagentctl: a line of more than 16 MiB was left out\nnext\n::T::\n"; got != want {
		t.Errorf("got %.200q", got)
	}
}

func TestSecretsAreMaskedInPart(t *testing.T) {
	_, secrets := relayed(t, strings.NewReader("::add-mask::Long-Secret-Value\n::add-mask::pin1%0A pin2 \n"))
	for value, want := range map[string]string{
		"/tmp/Long-Secret-Value.txt": "/tmp/***.txt",
		"long-secret-value.test:80":  "***.test:80",
		"Long-Secr…ret-Value é":      "***…*** é",
		"a pin2 b pin1":              "a *** b ***",
		"Long pin":                   "Long pin",
	} {
		if got := secrets.Mask(value); got != want {
			t.Errorf("%q became %q, want %q", value, got, want)
		}
	}
}
