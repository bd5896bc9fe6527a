package inject

import "golang.org/x/sys/unix"

// On x86-64 the general registers are all that a call changes, and they say whether and how the
// kernel will restart an interrupted one. So there is little to do beyond putting them back.

// interruption is what is known of the call that a thread was stopped in.
type interruption struct{} //nolint:unused // only arm64 needs it

func (*Thread) noteBlockedCall() {}

func (*Caller) learnRestart() error { return nil }

func (*Thread) saveVectors() (restore func() error, err error) {
	return func() error { return nil }, nil
}

// continueCall readies a stopped thread to go on with the call that it was in.
func (th *Thread) continueCall() error {
	var r registers
	if err := th.transferRegisters(unix.PTRACE_GETREGSET, &r); err != nil || !r.restartIfInterrupted() {
		return err
	}
	return th.transferRegisters(unix.PTRACE_SETREGSET, &r)
}
