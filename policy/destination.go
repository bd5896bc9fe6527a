package policy

// Destination is what an entry of network.allow names.
type Destination struct {
	// Name is empty for an address or a range. For a wildcard it is what follows "*.".
	Name     string
	Wildcard bool
	Ports    []Ports
}

// ParseDestination reads an entry of network.allow.
func ParseDestination(entry string) (Destination, error) {
	h, err := parseHost(entry)
	d := Destination{Name: h.name, Wildcard: h.wildcard, Ports: h.ports}
	if d.Ports == nil {
		d.Ports = webPorts
	}
	if h.prefixes != nil { // localhost is never looked up
		d.Name = ""
	}
	return d, err
}

// Entry spells the entry of network.allow for a host on these ports.
func (r Ports) Entry(name string) string {
	entry := name + ":" + Ports{Low: r.Low, High: r.High}.String()
	if r.UDP {
		return "udp://" + entry
	}
	return entry
}
