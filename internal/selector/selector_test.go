package selector

import (
	"reflect"
	"strings"
	"testing"
)

func TestMatches(t *testing.T) {
	labels := map[string]string{"tier": "edge", "kubernetes.io/os": "linux", "role": "", "cores": "8", "in": "notin"}
	for text, want := range map[string]bool{
		"": true, " \r\n": true,
		"tier": true, "spot": false, "!spot": true, "! tier": false,
		"tier=edge": true, "tier == edge": true, "tier=Edge": false,
		"tier!=edge": false, "tier!=core": true, "spot!=yes": true,
		"role=": true, "spot=": false, "role=,tier": true, "role!=": false,
		"tier in (core, edge)": true, "tier in(core)": false, "spot in (a)": false,
		"tier notin (core,edge)": false, "spot notin (a)": true,
		"role in ()": true, "role in (a,)": true, "role in (a)": false,
		"cores>7": true, "cores>8": false, "cores<9": true, "cores<8": false, "tier>0": false, "spot<1": false,
		"in in (notin)": true, "in=notin": true,
		"kubernetes.io/os=linux,tier=edge,!spot": true, "kubernetes.io/os=linux,tier=core": false,
	} {
		sel, err := Parse(text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := sel.Unmet(labels) == ""; got != want {
			t.Errorf("%q matches = %v, want %v", text, got, want)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"a,":                           "expected a label key, found the end",
		"=a":                           `expected a label key, found "="`,
		"!a=b":                         `expected a comma after "!a", found "="`,
		"a=b c=d":                      `expected a comma after "a=b", found "c"`,
		"a===b":                        `found "="`,
		"a IN (b)":                     `expected =, !=, in, notin, > or < after "a", found "IN"`,
		"a in b":                       `expected "(" after "in"`,
		"a in (b":                      `expected a comma or ")", found the end`,
		"a>b":                          `> needs a whole number, not "b"`,
		"a<":                           "< needs a whole number",
		"a='b'":                        `the label value "'b'" must start`,
		"a: b":                         `the label key "a:" must start`,
		"Example.com/a":                "lower-case DNS name",
		"a/b/c":                        `the label key "a/b/c" must start`,
		"a=" + strings.Repeat("x", 64): "longer than 63",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestUnmetNamesTheFirstFailingTerm(t *testing.T) {
	sel, _ := Parse("a, b in (1, 2), c")
	if got := sel.Unmet(map[string]string{"a": "", "b": "3"}); got != "b in (1,2)" {
		t.Errorf("got %q", got)
	}
}

func TestMentions(t *testing.T) {
	for text, want := range map[string]bool{"os=windows": true, "a,os!=linux": true, "os": true, "other=os": false, "": false} {
		if sel, _ := Parse(text); sel.Mentions("os") != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a=b,!c", "x.io/y in (a,,b), z notin ()", "n>1,n<20", "a==,b!="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		sel, err := Parse(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\r\n\x1b") {
				t.Fatalf("a control character in %q", err)
			}
			return
		}
		again, err := Parse(sel.String())
		if err != nil || !reflect.DeepEqual(sel, again) {
			t.Fatalf("%q prints as %q, which reads as %q, %v", text, sel, again, err)
		}
	})
}
