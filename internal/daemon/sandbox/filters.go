package sandbox

import (
	"fmt"
	"sync"

	"github.com/agentd/agentd/seccomp"
)

const maxFilters = 64

// filterCache keeps built filters: building takes milliseconds, and most sandboxes share a few.
type filterCache struct {
	mu      sync.Mutex
	filters map[string]seccomp.Filter
}

func (c *filterCache) build(matches []seccomp.Match) (seccomp.Filter, error) {
	var key []byte
	for _, m := range matches {
		if key = append(append(key, m.Call...), ';'); len(m.When) > 0 {
			key = fmt.Append(key, m.When)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if filter, ok := c.filters[string(key)]; ok {
		return filter, nil
	}
	filter, err := seccomp.Build(matches)
	if err != nil {
		return nil, err
	}
	if c.filters == nil || len(c.filters) == maxFilters {
		c.filters = map[string]seccomp.Filter{}
	}
	c.filters[string(key)] = filter
	return filter, nil
}
