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
	name, run := broker.Name, broker.Main
	if os.Args[0] == tether.Name {
		name, run = tether.Name, tether.Main
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
}
