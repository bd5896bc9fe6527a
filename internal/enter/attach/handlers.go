package attach

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/enter/inject"
	"github.com/agentd/agentd/internal/helper/restart"
)

// hasInterruptingHandler asks the process itself, since nothing shows a handler's flags from outside.
func (t *target) hasInterruptingHandler(c *inject.Caller) bool {
	const maskSize = 8
	for _, signal := range restart.CaughtSignals(t.PID) {
		var action restart.Action
		data := make([]byte, binary.Size(action))
		c.Call("read a signal's handler", unix.SYS_RT_SIGACTION, uint64(signal), 0, t.scratch, maskSize)
		c.Read(t.scratch, data)
		_, _ = binary.Decode(data, binary.NativeEndian, &action) // the size is its own
		if action.Interrupts() {
			return true
		}
	}
	return false
}
