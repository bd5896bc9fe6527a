package cli

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/policy"
)

const organisationHelp = `The baseline and the defaults are the daemon's, if one runs; --baseline and --defaults
try others, and --offline asks no daemon.`

// organisationFlags choose the baseline and the defaults, for a command that starts no sandbox.
type organisationFlags struct {
	baseline, defaults string
	offline            bool
}

func (f *organisationFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(nonEmpty{&f.baseline}, "baseline", "use the baseline in `FILE`, in place of the daemon's")
	flags.Var(nonEmpty{&f.defaults}, "defaults", "use the defaults in `FILE`, in place of the daemon's")
	flags.BoolVar(&f.offline, "offline", false, "do without the daemon's baseline and defaults")
	_ = cmd.MarkFlagFilename("baseline", "yaml", "yml", "json") // these fail only for a flag that does not exist
	_ = cmd.MarkFlagFilename("defaults", "yaml", "yml", "json")
}

func (f *organisationFlags) load() (o api.Organisation, err error) {
	if !f.offline && (f.baseline == "" || f.defaults == "") {
		if o, err = askDaemon(); err != nil {
			return o, err
		}
	}
	if f.baseline != "" {
		if o.Baseline, err = readAt(f.baseline, policy.ReadBaseline); err != nil {
			return o, err
		}
	}
	if f.defaults != "" {
		o.Defaults, err = readAt(f.defaults, policy.ReadDefaults)
	}
	return o, err
}

func readAt(file string, read func(string) (*policy.Spec, error)) (*policy.Spec, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	return read(file)
}

// askDaemon starts none, and says so if it has to do without.
func askDaemon() (api.Organisation, error) {
	if confined, _ := cgroup.Confined(os.Getpid()); confined {
		say("this is inside a sandbox, so the daemon's baseline and defaults are left out")
		return api.Organisation{}, nil
	}
	client := api.NewClient(api.Socket())
	if client.Connect() != nil {
		say("no daemon answers, so its baseline and defaults are left out")
		return api.Organisation{}, nil
	}
	return client.Organisation()
}

// takeDefaults must precede load, since the defaults may name the caller's variables, credentials and proxies.
func (f *policyFlags) takeDefaults(client *api.Client) error {
	o, err := client.Organisation()
	f.input.Defaults = o.Defaults
	return err
}
