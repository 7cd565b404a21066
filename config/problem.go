package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// An Error is every reason to refuse one file, in the file's order.
type Error struct {
	Problems []Problem
}

// Error prints each problem as Problem.String does, one after another.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// String gives "file:line: cause", and the fix on a second line.
func (p Problem) String() string {
	var place string
	switch {
	case p.File != "" && p.Line > 0:
		place = fmt.Sprintf("%s:%d: ", p.File, p.Line)
	case p.File != "":
		place = p.File + ": "
	case p.Line > 0:
		place = fmt.Sprintf("line %d: ", p.Line)
	}
	if p.Fix == "" {
		return visible(place + p.Cause)
	}
	return visible(place+p.Cause) + "\n  fix: " + visible(p.Fix)
}

// visible escapes whatever a terminal or a log would not show as text.
func visible(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// maxProblems keeps the report of a file that is wrong on every line finite.
const maxProblems = 1000

// A report collects problems. An alias repeats its faults, so each is kept once.
type report struct {
	file     string
	problems []Problem
	seen     map[Problem]bool
	count    int // repeats included, so that a caller can tell whether a step failed
}

func (r *report) full() bool { return len(r.problems) > maxProblems }

func (r *report) add(line int, fix, format string, args ...any) {
	r.count++
	if r.full() {
		return
	}
	p := Problem{File: r.file, Line: line, Cause: fmt.Sprintf(format, args...), Fix: fix}
	if r.seen[p] {
		return
	}
	if r.seen == nil {
		r.seen = map[Problem]bool{}
	}
	r.seen[p] = true
	r.problems = append(r.problems, p)
}

func (r *report) sorted() []Problem {
	list := slices.Clone(r.problems[:min(len(r.problems), maxProblems)])
	slices.SortStableFunc(list, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if r.full() {
		list = append(list, Problem{File: r.file, Cause: fmt.Sprintf("only the first %d problems are shown", maxProblems), Fix: "mend these, and check again"})
	}
	return list
}
