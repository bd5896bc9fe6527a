package change

import (
	"reflect"
	"testing"

	"github.com/agentd/agentd/test/golden"
)

func TestStoredFilesKeepTheFieldsOfVersionOne(t *testing.T) {
	golden.Lines(t, "testdata/v1/list.txt", golden.Fields(reflect.TypeFor[List]()), "needs a migration")
}
