// Command agentd-broker is what agentd starts for each sandbox. It is a program of its own so that
// it stays small, and starts quickly.
package main

import (
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/broker"
)

func main() {
	fmt.Fprintln(os.Stderr, broker.Name+":", broker.Main())
	os.Exit(1)
}
