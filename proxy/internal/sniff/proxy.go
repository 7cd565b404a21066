package sniff

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/pires/go-proxyproto"
)

// ErrNotProxy means that the bytes start with neither version's signature.
var ErrNotProxy = errors.New("the first bytes are not a PROXY header")

// MaxProxy is the most bytes that a PROXY header may take, with its TLVs.
const MaxProxy = v2Fixed + 4096

// From the PROXY protocol's specification, sections 2.1 and 2.2.
const (
	v1Signature = "PROXY "
	v1MaxLine   = 107
	v2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	v2Fixed     = 16 // the signature, command, family and length
	v2Local     = 0x20
	v2Proxy     = 0x21
	v2Unspec    = 0x00
)

// A Proxy is the two ends of the connection that another proxy accepted. IPv4-mapped
// addresses are unmapped. It is zero if the header names no IP client (LOCAL, UNKNOWN or
// a Unix socket): the connection's own addresses then stand.
type Proxy struct {
	Source, Destination netip.AddrPort
}

// ReadProxy reads the PROXY header, version 1 or 2, at the start of buf, and gives its length.
func ReadProxy(buf []byte) (p Proxy, n int, err error) {
	// The library cannot tell a header that is still arriving from a bad one, so it gets only whole ones.
	if n, err = proxyLength(buf); err != nil {
		return Proxy{}, 0, err
	}
	if buf[0] == v2Signature[0] {
		// With LOCAL, a receiver must ignore the family and the addresses, whatever they are.
		if command, family := buf[12], buf[13]; command == v2Local || command == v2Proxy && family == v2Unspec {
			return Proxy{}, n, nil
		}
	}
	header, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(buf[:n]), n))
	if err != nil {
		return Proxy{}, 0, fmt.Errorf("the PROXY header is malformed: %w", err)
	}
	if header.TransportProtocol.IsDatagram() {
		return Proxy{}, 0, errors.New("the PROXY header describes datagrams, but came over TCP")
	}
	if source, destination, ok := header.TCPAddrs(); ok {
		p = Proxy{unmap(source.AddrPort()), unmap(destination.AddrPort())}
	}
	return p, n, nil
}

// proxyLength is the length of the header, once buf holds all of it.
func proxyLength(buf []byte) (int, error) {
	switch {
	case mayStartWith(buf, v1Signature):
		if end := bytes.IndexByte(buf[:min(len(buf), v1MaxLine)], '\n'); end >= 0 {
			return end + 1, nil
		}
		if len(buf) >= v1MaxLine {
			return 0, fmt.Errorf("the PROXY line is longer than %d bytes", v1MaxLine)
		}
	case !mayStartWith(buf, v2Signature):
		return 0, ErrNotProxy
	case len(buf) >= v2Fixed:
		n := v2Fixed + int(binary.BigEndian.Uint16(buf[v2Fixed-2:]))
		if n > MaxProxy {
			return 0, fmt.Errorf("the PROXY header is longer than %d bytes", MaxProxy)
		}
		if len(buf) >= n {
			return n, nil
		}
	}
	return 0, ErrShort
}

func mayStartWith(buf []byte, signature string) bool {
	n := min(len(buf), len(signature))
	return string(buf[:n]) == signature[:n]
}

func unmap(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}
