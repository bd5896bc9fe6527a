package state

// Container is the container that a sandbox is in.
type Container struct {
	// ID is what its runtime calls it, or else the number of its mount namespace.
	ID string `json:"id"`
}
