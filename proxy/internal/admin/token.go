package admin

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/drover-lb/drover/internal/textfile"
)

var errNoToken = errors.New("admin.token_file is not set")

// A tokenFile is where the token is kept.
type tokenFile struct {
	log *slog.Logger

	mu     sync.Mutex
	path   string
	logged string // the last fault, so that requests cannot flood the log with it
}

func (f *tokenFile) set(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.path = path
}

// read returns the token, which is never empty.
func (f *tokenFile) read() (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" {
		return "", errNoToken
	}
	token, err := textfile.Secret(f.path)
	if err == nil {
		f.logged = ""
	} else if err.Error() != f.logged {
		f.logged = err.Error()
		f.log.Error("cannot use admin.token_file, so what needs the token is refused", "error", err,
			"fix", "put the token alone in that file, readable by drover's user")
	}
	return token, err
}
