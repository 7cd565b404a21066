package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another drover holds the folder.
var ErrLocked = errors.New("another drover is using this state folder")

// Lock takes dir for this process until the file is closed. The kernel frees the lock
// after a crash, and a process that is given the open file holds the lock too.
func Lock(dir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot lock the state folder: %w\n  fix: run as its owner, or set state_dir to a folder that this user may write to", err)
	}
	if err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return f, nil
	}
	_ = f.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%s: %w\n  fix: use \"drover reload\" or \"drover upgrade\" on that one, or give this one its own state_dir", dir, ErrLocked)
	}
	return nil, fmt.Errorf("cannot lock %s: %w", f.Name(), err)
}
