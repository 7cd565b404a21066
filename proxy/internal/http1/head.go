package http1

import (
	"net/http"
	"strconv"
	"strings"
)

// The lengths that are not a number of bytes.
const (
	Chunked    = -1
	UntilClose = -2
)

// A Head is what requests and replies have in common.
type Head struct {
	Old       bool    // HTTP/1.0
	Fields    []Field // in order, framing fields too. Reading reuses the slice.
	Length    int64   // of the body: a number of bytes, Chunked or UntilClose
	HasLength bool    // there was a Content-Length
	Close     bool    // the sender will not use the connection again
	Upgrade   bool    // Connection names Upgrade
	Options   bool    // Connection names a field other than Upgrade and Keep-Alive
}

func (h *Head) parseVersion(version string) error {
	if len(version) != len("HTTP/1.1") || version[:5] != "HTTP/" || !isDigit(version[5]) || version[6] != '.' || !isDigit(version[7]) {
		return malformed("the first line names no HTTP version")
	}
	if version[5] != '1' {
		return &Error{http.StatusHTTPVersionNotSupported, "only HTTP/1.0 and HTTP/1.1 are spoken on this connection"}
	}
	h.Old = version[7] == '0'
	return nil
}

// parse reads the fields and settles the framing (section 6.3). With none given, Length is UntilClose.
func (h *Head) parse(text string) (err error) {
	if h.Fields, err = parseFields(h.Fields, text); err != nil {
		return err
	}
	h.Length = UntilClose
	chunked, keepAlive := false, false
	for _, f := range h.Fields {
		switch {
		case f.Is("Content-Length"):
			if h.HasLength {
				return malformed("there is more than one Content-Length")
			}
			length, err := strconv.ParseUint(f.Value, 10, 63)
			if err != nil {
				return malformed("Content-Length is not a plain number")
			}
			h.Length, h.HasLength = int64(length), true
		case f.Is("Transfer-Encoding"):
			if chunked || len(f.Value) != len("chunked") || !strings.EqualFold(f.Value, "chunked") {
				return &Error{http.StatusNotImplemented, "the only Transfer-Encoding understood is a single chunked"}
			}
			chunked = true
		case f.Is("Connection"):
			for option := range Items(f.Value) {
				switch named := (Field{Name: option}); {
				case named.Is("close"):
					h.Close = true
				case named.Is("keep-alive"):
					keepAlive = true
				case named.Is("upgrade"):
					h.Upgrade = true
				default:
					h.Options = true
				}
			}
		}
	}
	h.Close = h.Close || h.Old && !keepAlive
	switch {
	case chunked && h.HasLength:
		return malformed("there is both a Content-Length and a Transfer-Encoding")
	case chunked && h.Old:
		return malformed("HTTP/1.0 has no Transfer-Encoding") // section 6.1
	case chunked:
		h.Length = Chunked
	}
	return nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
