package engine

import (
	"fmt"
	"sync"

	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/seccomp"
)

const maxFilters = 64

// Filters keeps built seccomp filters: building takes milliseconds, and most sandboxes share a few. Its zero value
// is ready.
type Filters struct {
	mu    sync.Mutex
	built map[string]seccomp.Filter
}

// For returns the filter that traps what a plan leaves to the broker, and what p refuses.
func (f *Filters) For(p *policy.Policy, plan *broker.Plan) (seccomp.Filter, error) {
	matches := broker.Matches(p, plan)
	var key []byte
	for _, m := range matches {
		key = append(append(key, m.Call...), ';')
		if len(m.When) > 0 {
			key = fmt.Append(key, m.When)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if filter, ok := f.built[string(key)]; ok {
		return filter, nil
	}
	filter, err := seccomp.Build(matches)
	if err != nil {
		return nil, err
	}
	if f.built == nil || len(f.built) == maxFilters {
		f.built = map[string]seccomp.Filter{}
	}
	f.built[string(key)] = filter
	return filter, nil
}
