package importer

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/drover-lb/drover/cmd/internal/table"
)

// fields are the keys of a mapping, with values that are YAML already. An empty value is left out.
type fields [][2]string

func (f *fields) add(key, value string) { f.addIf(value != "", key, value) }

func (f *fields) addIf(wanted bool, key, value string) {
	if wanted {
		*f = append(*f, [2]string{key, value})
	}
}

func (f fields) join(separator string) string {
	pairs := make([]string, len(f))
	for i, field := range f {
		pairs[i] = strings.Replace(field[0]+": "+field[1], ": \n", ":\n", 1)
	}
	return strings.Join(pairs, separator)
}

func (f fields) flow() string {
	if len(f) == 0 {
		return ""
	}
	return "{" + f.join(", ") + "}"
}

var plainText = regexp.MustCompile(`^[A-Za-z0-9/][A-Za-z0-9_./-]*$`)

// quote writes s so that drover reads it back as s.
func quote(s string) string {
	if plainText.MatchString(s) && !strings.EqualFold(s, "null") {
		return s
	}
	return strconv.Quote(strings.ReplaceAll(s, "${", "$${"))
}

func quoteGiven(s string) string {
	if s == "" {
		return ""
	}
	return quote(s)
}

func sequence(items []string) string { return "[" + strings.Join(items, ", ") + "]" }

// list writes no brackets around a single item, and nothing for none.
func list(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	if len(items) < 2 {
		return strings.Join(quoted, "")
	}
	return sequence(quoted)
}

func comment(text string) string { return "# " + table.Visible(text) + "\n" }

func duration(d time.Duration) string {
	switch {
	case d == 0:
		return ""
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return d.String()
}

func hostPort(host string, port uint16) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
