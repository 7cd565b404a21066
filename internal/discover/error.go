package discover

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// The replies that change what a source does next.
var (
	errUnauthorized = errors.New("the credentials were refused")
	errForbidden    = errors.New("the credentials lack a right")
	errNotFound     = errors.New("no such object")
	errExpired      = errors.New("the API no longer has that version")
)

// An Error is one line of cause and one of fix. Neither holds a secret.
type Error struct {
	Cause, Fix string
	err        error
}

func (e *Error) Error() string { return e.Cause + "\n  fix: " + e.Fix }
func (e *Error) Unwrap() error { return e.err }

// failure makes an Error that wraps err, which may be nil.
func failure(err error, fix, format string, args ...any) *Error {
	return &Error{Cause: fmt.Sprintf(format, args...), Fix: fix, err: err}
}

// quotable makes a peer's words fit on one line of a log or a terminal.
func quotable(text string) string {
	const longest = 400
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if len(text) > longest {
		text = text[:longest] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
