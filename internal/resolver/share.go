package resolver

// One sandbox's share of the resolver.
const (
	maxLookups     = 256
	maxConnections = 64
)

type share struct{ lookups, connections slots }

func newShare() share {
	return share{lookups: make(slots, maxLookups), connections: make(slots, maxConnections)}
}

type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }
