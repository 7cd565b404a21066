package table

import (
	"io"
	"os"

	"golang.org/x/term"
)

// A Cell is text with a tone. Its zero value is empty.
type Cell struct {
	text string // already made visible
	tone string // a parameter of ECMA-48's SGR, or ""
}

// Plain is a cell with no tone.
func Plain(text string) Cell { return Cell{Visible(text), ""} }

// Bold is a heading.
func Bold(text string) Cell { return Cell{Visible(text), "1"} }

// Dim is a cell of little importance.
func Dim(text string) Cell { return Cell{Visible(text), "2"} }

// Good is a green cell.
func Good(text string) Cell { return Cell{Visible(text), "32"} }

// Warn is a yellow cell.
func Warn(text string) Cell { return Cell{Visible(text), "33"} }

// Bad is a red cell.
func Bad(text string) Cell { return Cell{Visible(text), "31"} }

// For gives the cell as it would be printed on w, for use outside a table.
func (c Cell) For(w io.Writer) string { return c.render(colours(w)) }

func (c Cell) render(coloured bool) string {
	if !coloured || c.tone == "" {
		return c.text
	}
	return "\x1b[" + c.tone + "m" + c.text + "\x1b[0m"
}

// IsTerminal reports whether w is a terminal that understands escape sequences.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

func colours(w io.Writer) bool { return IsTerminal(w) && os.Getenv("NO_COLOR") == "" }
