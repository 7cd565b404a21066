// Package state is the folder where drover keeps what must outlast a process:
// how it is made, locked, written to, and reached through sockets.
package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// MakeDir makes dir, for its owner only, unless it exists.
func MakeDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the state folder: %w\n  fix: set state_dir to a folder that this user may write to", err)
	}
	return nil
}

// WriteFile replaces path with data, for its owner only, and makes its folder if need be.
// A reader, or a start after a crash, sees the old file or the new one and never a part.
func WriteFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(dir, ".tmp-*")
	if err != nil {
		return err
	}
	_, err = tmp.Write(data)
	if err = errors.Join(err, tmp.Sync(), tmp.Close()); err == nil {
		err = os.Rename(tmp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(tmp.Name()))
	}
	// The rename itself outlasts a power cut only once the folder is synced.
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
