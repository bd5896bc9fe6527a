package draft

import (
	"reflect"
	"testing"

	"github.com/agentd/agentd/test/golden"
)

func TestStoredFilesKeepTheFieldsOfVersionOne(t *testing.T) {
	golden.Lines(t, "testdata/v1/start.txt", golden.Fields(reflect.TypeFor[start]()), "needs a migration")
}
