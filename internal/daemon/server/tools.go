package server

import (
	"net/http"

	"github.com/agentd/agentd/internal/api"
)

// maxCall bounds a call's request. The kernel takes no argument above 128 KiB.
const maxCall = 1 << 20

func call(r *request) error {
	in, err := decode[api.CallRequest](r, maxCall)
	if err != nil {
		return err
	}
	args := make([]string, len(in.Args))
	for i, arg := range in.Args {
		args[i] = string(arg)
	}
	done, err := r.sandbox.Call(r.Context(), in.Tool, args, func() {
		// A tool may take longer than a client waits for the header.
		r.w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(r.w).Flush() // if the caller has gone, its context ends
	})
	return reply(r, done, err)
}
