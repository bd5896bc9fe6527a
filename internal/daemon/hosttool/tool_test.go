package hosttool

import (
	"strings"
	"testing"
)

func TestOutputIsCutAtEitherLimit(t *testing.T) {
	for _, row := range []struct {
		lines, bytes int64
		kept, note   string
	}{
		{3, 9, "ab\ncd\nef\n", ""},
		{2, 9, "ab\ncd\n", "after 2 lines (max_lines); 3 more bytes"},
		{3, 4, "ab\nc", "after 4 bytes (max_bytes); 5 more bytes"},
	} {
		c := capped{lines: row.lines, bytes: row.bytes}
		for _, part := range []string{"a", "b\ncd\ne", "f\n"} {
			if n, err := c.Write([]byte(part)); n != len(part) || err != nil {
				t.Errorf("wrote %d bytes of %q: %v", n, part, err)
			}
		}
		note := strings.Join(c.notes("output"), "")
		if string(c.kept) != row.kept || !strings.Contains(note, row.note) || row.note == "" && note != "" {
			t.Errorf("%+v: kept %q, saying %q", row, c.kept, note)
		}
	}
}
