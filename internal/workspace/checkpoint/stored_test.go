package checkpoint

import (
	"reflect"
	"testing"

	"github.com/agentd/agentd/test/golden"
)

func TestStoredFilesKeepTheFieldsOfVersionOne(t *testing.T) {
	golden.Lines(t, "testdata/v1/manifest.txt", golden.Fields(reflect.TypeFor[manifest]()), "needs a migration")
	golden.Lines(t, "testdata/v1/note.txt", golden.Fields(reflect.TypeFor[note]()), "needs a migration")
}
