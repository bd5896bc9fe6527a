package sink

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const cursorFormat = 1

// cursor names the last record that a sink is done with. The digest tells that record from another
// with the same number, in a log that was replaced or that lost its end to a power cut. A sink that
// has not yet read a record has the zero cursor.
type cursor struct {
	Format int    `json:"format"`
	Seq    uint64 `json:"seq"`
	Digest string `json:"digest"`
}

func loadCursor(file string) (cursor, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return cursor{}, nil
	}
	if err != nil {
		return cursor{}, err
	}
	var c cursor
	if err := json.Unmarshal(data, &c); err != nil {
		return cursor{}, err
	}
	if c.Format != cursorFormat {
		return cursor{}, fmt.Errorf("its format is %d, and this agentd reads %d", c.Format, cursorFormat)
	}
	return c, nil
}

// save leaves the folder unsynced: the old cursor, which a crash may bring back, only repeats records.
func (c cursor) save(file string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(c), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}
