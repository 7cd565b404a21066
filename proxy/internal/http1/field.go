// Package http1 is HTTP/1.1 on the wire (RFC 9112), for both sides. It knows nothing of proxies.
package http1

// A Field is one header or trailer line, spelled as it came.
type Field struct {
	Name, Value string
}

// MaxFields bounds the fields of one head or one set of trailers.
const MaxFields = 256
