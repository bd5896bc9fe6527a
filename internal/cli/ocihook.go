package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/syslog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/notice"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
)

// annotation holds flags of attach. There is only one, since a runtime adds an image's annotations to the user's, and
// the user's must be able to replace them all.
const annotation = "agentd.attach"

// annotatedFlags are those that it may hold. None names a file of the host's, since whoever may start a container need
// not be able to read what the hook can.
var annotatedFlags = []string{
	"profile", "workspace", "allow-read", "allow-write", "allow-host", "audit-only", "name", "label",
}

// ociState is what a runtime tells a hook.
type ociState struct {
	Status      string            `json:"status"`
	PID         int               `json:"pid"`
	Annotations map[string]string `json:"annotations"`
}

func ociHookCommand() *cobra.Command {
	return &cobra.Command{
		Use: "oci-hook", Short: "Confine a container from its first instruction; a runtime calls this",
		Args: cobra.NoArgs,
		Long: `A createRuntime hook for crun, runc and other OCI runtimes. A container that has the annotation
` + annotation + ` is confined as a whole before its program starts, or is not started. The annotation
holds any of these flags of attach, separated by spaces:

  --` + strings.Join(annotatedFlags, ", --"),
		Example: "  podman run --annotation '" + annotation + "=--workspace /work --allow-host api.example.com' IMAGE",
		RunE:    func(*cobra.Command, []string) error { return runOCIHook(os.Stdin) },
	}
}

func runOCIHook(input io.Reader) error {
	const maxState = 4 << 20
	var state ociState
	if err := json.NewDecoder(io.LimitReader(input, maxState)).Decode(&state); err != nil {
		return fmt.Errorf("the input is not the state of a container (%w); have the runtime call this as a hook", err)
	}
	err := state.confine()
	if err == nil {
		return nil
	}
	// crun shows nothing of what a hook says, and Podman nothing of what such a container does.
	why := "the container was not started: " + err.Error()
	if first, gone := proc.Pin(state.PID); gone == nil {
		defer first.Close()
		notice.ToStderr(first, why)
	}
	if log, absent := syslog.New(syslog.LOG_ERR|syslog.LOG_USER, "agentctl"); absent == nil {
		defer log.Close()
		_ = log.Err(text.Line(why)) // the status is what counts
	}
	return err
}

func (state ociState) confine() error {
	var a attacher
	asked, err := a.takeAnnotations(state.Annotations)
	switch {
	case err != nil || !asked:
		return err
	case state.PID <= 0 || state.Status != "creating" && state.Status != "created":
		return errors.New("the container is not being created; make this a hook of the stage createRuntime")
	}
	client := api.NewClient(api.Socket()) // a daemon that a hook started would end with its runtime
	if err := a.takeDefaults(client); err != nil {
		return err
	}
	message, err := a.message(self(), state.PID, true)
	if err != nil {
		return err
	}
	return client.Expect(message)
}

// takeAnnotations reports whether one asks for the container to be confined.
func (a *attacher) takeAnnotations(annotations map[string]string) (asked bool, _ error) {
	for key := range annotations {
		if key != annotation && strings.HasPrefix(strings.ToLower(key), "agentd.") {
			return false, fmt.Errorf("there is no annotation %q; put flags of attach in %s", key, annotation)
		}
	}
	words, asked := annotations[annotation]
	all := &cobra.Command{}
	a.register(all)
	flags := pflag.NewFlagSet(annotation, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for _, name := range annotatedFlags {
		flags.AddFlag(all.Flags().Lookup(name))
	}
	err := flags.Parse(strings.Fields(words))
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	}
	if err != nil {
		// It is not wrapped, since a wish for help would then pass for success.
		return false, fmt.Errorf("the annotation %s: %s; agentctl oci-hook --help lists its flags",
			annotation, err.Error())
	}
	return asked, nil
}
