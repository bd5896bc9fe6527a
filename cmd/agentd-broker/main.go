// Command agentd-broker is what agentd starts for each sandbox. It is a program of its own so that
// it stays small, and starts quickly.
package main

import (
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/helper/tether"
)

func main() {
	if os.Args[0] == tether.Name {
		if err := tether.Main(); err != nil {
			fmt.Fprintln(os.Stderr, tether.Name+":", err)
			os.Exit(1)
		}
		return
	}
	fmt.Fprintln(os.Stderr, broker.Name+":", broker.Main())
	os.Exit(1)
}
