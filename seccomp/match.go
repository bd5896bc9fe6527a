// Package seccomp builds and installs a sandbox's system call filter, and answers its traps.
//
// The filter decides almost nothing by itself. It hands both refused calls and calls that need a
// judgement to a listener, so that every refusal can be reported. If the listener is gone, the
// kernel fails them all.
package seccomp

// Args are the arguments of a system call.
type Args [6]uint64

type comparison uint8

const (
	maskedEqual comparison = iota
	notEqual
	above
)

// Condition is a test of one argument.
type Condition struct {
	arg         uint
	comparison  comparison
	mask, value uint64
}

// Is holds if an argument of type int has the value. The kernel ignores the upper half of such
// an argument, so a test that did not would be easy to pass by.
func Is(arg uint, value uint32) Condition { return masked(arg, 0xffffffff, uint64(value)) }

// HasBits holds if all of the bits are set.
func HasBits(arg uint, bits uint64) Condition { return masked(arg, bits, bits) }

// LacksBits holds if none of the bits is set.
func LacksBits(arg uint, bits uint64) Condition { return masked(arg, bits, 0) }

// Among holds if an argument of type int is one of count values from first on. The count is a power of two that
// divides first.
func Among(arg uint, first, count uint32) Condition {
	return masked(arg, uint64(^(count - 1)), uint64(first))
}

// IsNot holds unless all 64 bits equal value.
func IsNot(arg uint, value uint64) Condition { return Condition{arg, notEqual, 0, value} }

func masked(arg uint, mask, value uint64) Condition { return Condition{arg, maskedEqual, mask, value} }

// Exceeds holds if all 64 bits, unsigned, are more than value.
func Exceeds(arg uint, value uint64) Condition { return Condition{arg, above, 0, value} }

// Match selects the uses of a call for which all conditions hold; at most one for each argument.
// A call that this architecture lacks matches nothing.
type Match struct {
	Call string
	When []Condition
}

// On returns a Match.
func On(call string, when ...Condition) Match { return Match{call, when} }

// Holds reports whether the arguments satisfy the conditions.
func (m Match) Holds(args *Args) bool {
	for _, c := range m.When {
		v := args[c.arg]
		if c.comparison == maskedEqual && v&c.mask != c.value || c.comparison == notEqual && v == c.value ||
			c.comparison == above && v <= c.value {
			return false
		}
	}
	return true
}
