package api

// Tool describes a host tool to the sandbox. Its command is not shown, since that may hold secrets.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Args has, for each argument, the regular expression that all of it must match, or "".
	Args     []string `json:"args"`
	Seconds  float64  `json:"timeout_seconds"`
	MaxLines int64    `json:"max_lines"`
	MaxBytes int64    `json:"max_bytes"`
	Ask      bool     `json:"ask"`
}

// CallMessage asks for a tool to be run. Arguments need not be UTF-8, so they travel as bytes.
type CallMessage struct {
	Tool string   `json:"tool"`
	Args [][]byte `json:"args"`
}

// Called is how a call ended.
type Called struct {
	Stdout []byte `json:"stdout"`
	Stderr []byte `json:"stderr"`
	Status int    `json:"status"`
	// Notes are sentences on what was cut, or stopped.
	Notes []string `json:"notes,omitempty"`
}
