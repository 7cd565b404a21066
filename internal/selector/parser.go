package selector

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	spaces  = " \t\r\n"
	symbols = "=!(),<>"

	maxName   = 63  // of a value, and of a key after its prefix
	maxPrefix = 253 // a DNS name
)

// Parse reads a selector such as "tier=edge,zone in (a,b),!spot". An empty one matches everything.
// An error is one line that gives the cause, and no fix.
func Parse(s string) (Selector, error) {
	p := parser{rest: s}
	var sel Selector
	if p.peek() == "" {
		return sel, nil
	}
	for {
		r, err := p.requirement()
		if err != nil {
			return Selector{}, err
		}
		sel.requirements = append(sel.requirements, r)
		switch token := p.next(); token {
		case "":
			return sel, nil
		case ",":
		default:
			return Selector{}, unexpected(token, fmt.Sprintf("a comma after %q", r))
		}
	}
}

// A parser hands out tokens: words, symbols, and "" at the end.
type parser struct {
	rest string
}

func (p *parser) peek() string {
	p.rest = strings.TrimLeft(p.rest, spaces)
	end := strings.IndexAny(p.rest, spaces+symbols)
	switch {
	case end < 0:
		return p.rest
	case end > 0:
		return p.rest[:end]
	case strings.HasPrefix(p.rest, "=="), strings.HasPrefix(p.rest, "!="):
		return p.rest[:2]
	}
	return p.rest[:1]
}

func (p *parser) next() string {
	token := p.peek()
	p.rest = p.rest[len(token):]
	return token
}

func (p *parser) requirement() (requirement, error) {
	r := requirement{key: p.next()}
	if r.key == "!" {
		r.op, r.key = absent, p.next()
	}
	if !isWord(r.key) {
		return r, unexpected(r.key, "a label key")
	}
	if err := checkKey(r.key); err != nil {
		return r, err
	}
	if token := p.peek(); r.op == absent || token == "" || token == "," {
		return r, nil
	}
	op := p.next()
	switch op {
	case "=", "==", "in":
		r.op = in
	case "!=", "notin":
		r.op = notIn
	case ">":
		r.op = greater
	case "<":
		r.op = less
	default:
		return r, unexpected(op, fmt.Sprintf("=, !=, in, notin, > or < after %q", r.key))
	}
	var err error
	if isWord(op) {
		r.values, err = p.set(op)
		return r, err
	}
	value, err := p.value()
	if err != nil {
		return r, err
	}
	r.values = []string{value}
	if r.op == greater || r.op == less {
		if r.bound, err = strconv.ParseInt(value, 10, 64); err != nil {
			return r, fmt.Errorf("%s needs a whole number, not %q", op, value)
		}
	}
	return r, nil
}

// value reads a label value. It may be left out, since the empty value is a valid one.
func (p *parser) value() (string, error) {
	if !isWord(p.peek()) {
		return "", nil
	}
	value := p.next()
	if err := checkName(value); err != nil {
		return "", fmt.Errorf("the label value %q %w", value, err)
	}
	return value, nil
}

func (p *parser) set(op string) ([]string, error) {
	if token := p.next(); token != "(" {
		return nil, unexpected(token, fmt.Sprintf(`"(" after %q`, op))
	}
	var values []string
	for {
		value, err := p.value()
		if err != nil {
			return nil, err
		}
		values = append(values, value)
		switch token := p.next(); token {
		case ")":
			return values, nil
		case ",":
		default:
			return nil, unexpected(token, `a comma or ")"`)
		}
	}
}

func unexpected(token, wanted string) error {
	if token == "" {
		return fmt.Errorf("expected %s, found the end", wanted)
	}
	return fmt.Errorf("expected %s, found %q", wanted, token)
}

func isWord(token string) bool {
	return token != "" && !strings.Contains(symbols, token[:1])
}

func checkKey(key string) error {
	name := key
	if prefix, rest, found := strings.Cut(key, "/"); found {
		if !isDNSName(prefix) {
			return fmt.Errorf("the label key %q must have a lower-case DNS name before its slash", key)
		}
		name = rest
	}
	if err := checkName(name); err != nil {
		return fmt.Errorf("the label key %q %w", key, err)
	}
	return nil
}

func checkName(name string) error {
	if len(name) > maxName {
		return fmt.Errorf("is longer than %d characters", maxName)
	}
	if !madeOf(name, "-_.") {
		return errors.New(`must start and end with a letter or digit, and have only those, "-", "_" and "." between`)
	}
	return nil
}

func isDNSName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if !madeOf(label, "-") {
			return false
		}
	}
	return len(name) <= maxPrefix && name == strings.ToLower(name)
}

// madeOf reports whether s is letters and digits, with any of inner between them.
func madeOf(s, inner string) bool {
	for i, c := range []byte(s) {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || i == len(s)-1 || strings.IndexByte(inner, c) < 0) {
			return false
		}
	}
	return s != ""
}
