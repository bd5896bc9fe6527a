package main

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const endlessPath = "/endless"

func serveEndless(out http.ResponseWriter, _ *http.Request) {
	out.Header().Set("Content-Length", fmt.Sprint(int64(1)<<50)) // or it would be sent in chunks
	block := make([]byte, 1<<20)
	for {
		if _, err := out.Write(block); err != nil {
			return
		}
	}
}

// remote measures a loop against a new test host, whose name fills in the target.
func remote(loop, target string) func(*bench) (sample, sample, error) {
	return func(b *bench) (sample, sample, error) {
		host, err := b.rig.NewHost() // it ends with the rig's namespace
		if err != nil {
			return nil, nil, err
		}
		name, world := strings.ReplaceAll(host.IPv4.String(), ".", "-")+".ok.test", b.rig.World
		args := []string{"./bench", loopArgument, loop, fmt.Sprintf(target, name)}
		confined := slices.Concat([]string{"agentctl", "run", "--allow-host", name, "--"}, args)
		return b.printed(args...), b.printed(confined...), errors.Join(world.ServeOn(host), world.SetAddresses(name, host.IPv4, host.IPv6))
	}
}
