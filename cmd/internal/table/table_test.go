package table

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestColumnsLineUp(t *testing.T) {
	var out strings.Builder
	table := New(&out, "NODE", "STATE", "NOTES")
	table.Row(Plain("10.0.0.11"), Good("up"), Plain(""))
	table.Row(Plain("节点"), Bad("down"), Plain("refused"))
	table.Row(Plain("e\u0301"), Cell{}, Dim("x\ny"))
	table.Row(Plain("short"))
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	want := "NODE       STATE  NOTES\n" +
		"10.0.0.11  up\n" +
		"节点       down   refused\n" +
		"e\u0301                 x\\ny\n" +
		"short\n"
	if out.String() != want || table.Len() != 4 {
		t.Errorf("got %d rows:\n%swant 4:\n%s", table.Len(), out.String(), want)
	}
}

func TestTextStaysText(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" \ ok`:   `plain "é" \ ok`,
		"\x1b[2Jgone":      `\x1b[2Jgone`,
		"a\r\nb\tc":        `a\r\nb\tc`,
		"\u009b31m\x7f":    `\u009b31m\x7f`,
		"\u202edown\u2028": `\u202edown\u2028`,
		"\xff\x9b":         `\xff\x9b`,
	} {
		if got := Visible(text); got != want {
			t.Errorf("Visible(%q) = %q, want %q", text, got, want)
		}
	}
	if got, want := VisibleLines("cause\r\n\tfix: \x1b"), "cause\\r\n\tfix: \\x1b"; got != want {
		t.Errorf("VisibleLines gave %q, want %q", got, want)
	}
}

func FuzzVisible(f *testing.F) {
	f.Add("node \x1b[31m\xff\n")
	f.Fuzz(func(t *testing.T, text string) {
		got := Visible(text)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || Visible(got) != got {
			t.Errorf("Visible(%q) = %q", text, got)
		}
	})
}
