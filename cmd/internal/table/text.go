package table

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Visible spells out, as Go escapes, all that a terminal would obey or hide:
// control characters, line ends, marks of direction and bytes that are not UTF-8.
func Visible(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// VisibleLines is Visible for a message of several lines: it keeps line feeds and tabs.
func VisibleLines(s string) string {
	var out strings.Builder
	for {
		i := strings.IndexAny(s, "\n\t")
		if i < 0 {
			return out.String() + Visible(s)
		}
		out.WriteString(Visible(s[:i]))
		out.WriteByte(s[i])
		s = s[i+1:]
	}
}

// columns is how wide s is on a terminal.
func columns(s string) int {
	n := 0
	for _, r := range s {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}
