package explain

import "github.com/agentd/agentd/internal/api"

// Text returns the explanation in plain words. The period, such as "since the last report", may be empty.
func Text(x api.Explanation, period string) string { return x.Text(period) }
