package workflow

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func newJob(t *testing.T) Job {
	t.Helper()
	job, err := startJob(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return job
}

// relayed returns what the runner is sent, with the token written as T.
func relayed(t *testing.T, in io.Reader) (string, *Secrets) {
	t.Helper()
	var out strings.Builder
	job := newJob(t)
	if err := Relay(&out, in, job.NoteSecret); err != nil {
		t.Fatal(err)
	}
	token := regexp.MustCompile(`^::stop-commands::(\w{20,})\n`).FindStringSubmatch(out.String())
	if token == nil {
		t.Fatalf("the commands were not stopped: %.100q", out.String())
	}
	return strings.ReplaceAll(out.String(), token[1], "T"), job.Secrets()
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

func TestTooManySecretsHideEveryName(t *testing.T) {
	flood := strings.Repeat("::add-mask::"+strings.Repeat("s", maxSecretsSize/2)+"\n", 3)
	_, secrets := relayed(t, strings.NewReader(flood+"::add-mask::last\n"))
	if got := secrets.Mask("/the/last"); got != "***" {
		t.Errorf("got %q", got)
	}
}

func TestAnAgentsOutputStaysData(t *testing.T) {
	for in, want := range map[string]string{
		"a\r\n::std::vector\n##[x] a::error::b": "a\r\n::std::vector\n##[x] a::error::b\n",
		" ::Save-State name=a::b\n":             " : :Save-State name=a::b\n",
		"a\r::stop-commands::b\n":               "a\r: :stop-commands::b\n",
		"::error::a ##[add-path]/b\n":           ": :error::a ## [add-path]/b\n",
		`{"a":"##[error]b ##[add-mask]c"}`:      `{"a":"##\u005berror]b ##\u005badd-mask]c"}` + "\n",
		"::add-mask::a##[error]\n":              "##[add-mask]a##[error%5D\n",
	} {
		var out strings.Builder
		if err := Defuse(&out, strings.NewReader(in), func(string) {}); err != nil || out.String() != want {
			t.Errorf("%q became %q and %v, want %q", in, &out, err, want)
		}
	}
}

func TestOutputsAreReadAsTheRunnerDoes(t *testing.T) {
	got, err := parseValues("a=1<<2\n\nb-c<<END=\nx\n\nd=y\nEND=\ne<<END\nEND\nf=")
	want := []value{{"a", "1<<2"}, {"b-c", "x\n\nd=y"}, {"e", ""}, {"f", ""}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
	for _, bad := range []string{"hush", "=hush", "a<<END\nhush\n", "a<<\n\n", "hush hush=1"} {
		if _, err := parseValues(bad); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: %v", bad, err)
		}
	}
}
