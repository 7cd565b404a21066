package discover

import (
	"bufio"
	"io"
)

// A trimmer passes JSON on with its bulky members emptied. They are most of a Node, the API
// cannot be asked to leave them out, and encoding/json scans what it ignores twice, and slowly.
type trimmer struct {
	source   *bufio.Reader
	inString bool
	escaped  bool
	key      []byte // the start of the last string, until a comma
	depth    int    // of brackets, inside a member that is being emptied
}

const longestBulkyKey = len("managedFields")

func bulky(key string) bool { return key == "images" || key == "managedFields" || key == "annotations" }

func newTrimmer(source io.Reader) *trimmer {
	return &trimmer{source: bufio.NewReaderSize(source, 32<<10)}
}

func (t *trimmer) Read(p []byte) (int, error) {
	for {
		n, err := t.source.Read(p)
		if kept := t.trim(p[:n]); kept > 0 || n == 0 || err != nil {
			return kept, err
		}
	}
}

// trim moves the bytes to keep to the front of p, and returns their number.
func (t *trimmer) trim(p []byte) (kept int) {
	for i := 0; i < len(p); i++ {
		keep := t.depth == 0
		if !keep && t.inString && !t.escaped {
			for i < len(p)-1 && p[i] != '"' && p[i] != '\\' { // nearly all the bytes end here
				i++
			}
		}
		c := p[i]
		switch {
		case t.inString:
			t.inString = t.escaped || c != '"'
			t.escaped = !t.escaped && c == '\\'
			if keep && t.inString && len(t.key) <= longestBulkyKey {
				t.key = append(t.key, c)
			}
		case c == '"' || c == ',':
			t.inString, t.key = c == '"', t.key[:0]
		case (c == '[' || c == '{') && (!keep || bulky(string(t.key))):
			t.depth++
		case (c == ']' || c == '}') && !keep:
			t.depth--
			keep = t.depth == 0
		}
		if keep {
			p[kept] = c
			kept++
		}
	}
	return kept
}
