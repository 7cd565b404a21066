package discover

import (
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

// emptied does to decoded JSON what a trimmer does to its text.
func emptied(key string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		if bulky(key) {
			clear(v)
		}
		for k := range v {
			v[k] = emptied(k, v[k])
		}
	case []any:
		if bulky(key) {
			return []any{}
		}
		for i := range v {
			v[i] = emptied("", v[i])
		}
	}
	return value
}

func FuzzTrimmer(f *testing.F) {
	f.Add(`{"images" : [{"a": "]\"}\\"}, [[]]], "labels": {"images": "[x]"}, "managedFields2": [1], "x": ["images", [2]]}`)
	f.Add(`{"annotations": {"images": {"k": "{"}}, "images": null, "a\"images": [3], "b": "images", "c": {"d": 4}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var want, got any
		// A key spelled with escapes is left as it is, which costs only time.
		if json.Unmarshal([]byte(text), &want) != nil || strings.Contains(text, `\u`) {
			return
		}
		for _, source := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			trimmed, _ := io.ReadAll(newTrimmer(source))
			if err := json.Unmarshal(trimmed, &got); err != nil || !reflect.DeepEqual(got, emptied("", want)) {
				t.Fatalf("%s became %s (%v)", text, trimmed, err)
			}
		}
	})
}
