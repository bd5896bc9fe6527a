package store

import (
	"github.com/agentd/agentd/internal/audit"
)

// Deprecated: use the types of package audit.
type (
	Anchor       = audit.Anchor
	Verification = audit.Verification
)

// Deprecated: use audit.ParseAnchor.
var ParseAnchor = audit.ParseAnchor
