// Command agentd-proxy is what agentd starts for a sandbox that has credentials. It is a program of
// its own so that no other sandbox pays for HTTP and TLS at its start.
//
// It resolves names itself even if it is built with cgo. The C library might ask another daemon.
//
//go:debug netdns=go
package main

import (
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/helper/proxy"
)

func main() {
	fmt.Fprintln(os.Stderr, proxy.Name+":", proxy.Main())
	os.Exit(1)
}
