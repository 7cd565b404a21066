// Package http1 is HTTP/1.1 on the wire (RFC 9112), for both sides. It knows nothing of proxies.
//
// It is strict. Whatever two readers could take in two ways is an error here, and a
// message is passed on by writing it anew from what was understood.
package http1

import (
	"iter"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Field is one header or trailer line, spelled as it came.
type Field struct {
	Name, Value string
}

// MaxFields bounds the fields of one head or one set of trailers.
const MaxFields = 256

// Is reports whether the field has this name, in any case.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// Get returns the value of the first field with this name.
func Get(fields []Field, name string) (value string, ok bool) {
	for _, f := range fields {
		if f.Is(name) {
			return f.Value, true
		}
	}
	return "", false
}

// Items yields the members of a comma-separated value, without the empty ones (RFC 9110, section 5.6.1).
func Items(value string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for item := range strings.SplitSeq(value, ",") {
			if item = trim(item); item != "" && !yield(item) {
				return
			}
		}
	}
}

// An Error is a message that cannot be accepted. Its text never quotes the message.
type Error struct {
	Status int // what a server answers
	Cause  string
}

func (e *Error) Error() string { return e.Cause }

func malformed(cause string) error { return &Error{http.StatusBadRequest, cause} }

// parseFields reads lines up to the empty one that ends text.
func parseFields(fields []Field, text string) ([]Field, error) {
	for {
		var line string
		if line, text = cutLine(text); line == "" {
			return fields, nil
		}
		if len(fields) == MaxFields {
			return fields, &Error{http.StatusRequestHeaderFieldsTooLarge, "more than 256 header fields"}
		}
		colon := tokenLength(line)
		switch {
		case line[0] == ' ' || line[0] == '\t':
			return fields, malformed("a header line is folded or starts with a space") // section 5.2
		case colon == 0 || colon == len(line) || line[colon] != ':':
			return fields, malformed("a header name is not directly followed by a colon, or has a character that is not allowed") // section 5.1
		case !isText(line[colon+1:]):
			return fields, malformed("a header value has a control character")
		}
		fields = append(fields, Field{line[:colon], trim(line[colon+1:])})
	}
}

func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}

// tokenLength is how much of the start of s is a token (RFC 9110, section 5.6.2).
func tokenLength(s string) int {
	for i := range len(s) {
		if !httpguts.IsTokenRune(rune(s[i])) {
			return i
		}
	}
	return len(s)
}

func isText(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' && c != '\t' || c == 0x7f {
			return false
		}
	}
	return true
}

func trim(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}
