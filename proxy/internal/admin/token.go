package admin

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const maxTokenFile = 4 << 10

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
	token, err := readToken(f.path)
	if err == nil {
		f.logged = ""
	} else if err.Error() != f.logged {
		f.logged = err.Error()
		f.log.Error("cannot use admin.token_file, so what needs the token is refused", "error", err,
			"fix", "put the token alone in that file, as UTF-8, readable by drover's user")
	}
	return token, err
}

func readToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxTokenFile+1))
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	switch {
	case len(data) > maxTokenFile:
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxTokenFile)
	case token == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsAny(token, "\r\n") && utf8.ValidString(token):
		return "", fmt.Errorf("%s has more than one line", path)
	case !utf8.ValidString(token) || strings.ContainsFunc(token, unicode.IsControl):
		return "", fmt.Errorf("%s is not plain UTF-8 text", path)
	}
	return token, nil
}
