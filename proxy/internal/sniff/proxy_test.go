package sniff

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
)

type proxyCase struct {
	wire  string
	want  Proxy
	cause string // part of the error
}

func proxyCases() map[string]proxyCase {
	v2 := func(commandAndFamily, block string) string { return v2Signature + commandAndFamily + sized(2, block) }
	block := func(source, destination string) string {
		return string(netip.MustParseAddr(source).AsSlice()) + string(netip.MustParseAddr(destination).AsSlice()) + "\x30\x39\x01\xbb"
	}
	four := Proxy{netip.MustParseAddrPort("192.0.2.1:12345"), netip.MustParseAddrPort("192.0.2.2:443")}
	six := Proxy{netip.MustParseAddrPort("[2001:db8::1]:12345"), netip.MustParseAddrPort("[2001:db8::2]:443")}
	block4 := block("192.0.2.1", "192.0.2.2")
	return map[string]proxyCase{
		"v1 IPv4":         {wire: "PROXY TCP4 192.0.2.1 192.0.2.2 12345 443\r\n", want: four},
		"v1 IPv6":         {wire: "PROXY TCP6 2001:db8::1 2001:db8::2 12345 443\r\n", want: six},
		"v1 mapped":       {wire: "PROXY TCP6 ::ffff:192.0.2.1 ::ffff:192.0.2.2 12345 443\r\n", want: four},
		"v1 unknown":      {wire: "PROXY UNKNOWN\r\n"},
		"v1 longest":      {wire: "PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n"},
		"v2 IPv4":         {wire: v2("\x21\x11", block4), want: four},
		"v2 IPv6":         {wire: v2("\x21\x21", block("2001:db8::1", "2001:db8::2")), want: six},
		"v2 mapped":       {wire: v2("\x21\x21", block("::ffff:192.0.2.1", "::ffff:192.0.2.2")), want: four},
		"v2 TLVs":         {wire: v2("\x21\x11", block4+"\x02"+sized(2, "app.test")+"\xea"+sized(2, "\x01vpce-1")), want: four},
		"v2 longest":      {wire: v2("\x21\x11", block4+"\x04"+sized(2, strings.Repeat("\x00", 4096-12-3))), want: four},
		"v2 LOCAL":        {wire: v2("\x20\x00", "")},
		"v2 LOCAL, named": {wire: v2("\x20\x11", block4)},
		"v2 unspecified":  {wire: v2("\x21\x00", "")},
		"v2 Unix":         {wire: v2("\x21\x31", strings.Repeat("\x00", 216))},

		"TLS":             {wire: "\x16", cause: ErrNotProxy.Error()},
		"POST":            {wire: "PO", cause: ErrNotProxy.Error()},
		"blank lines":     {wire: "\r\n\r\nG", cause: ErrNotProxy.Error()},
		"v1 endless":      {wire: "PROXY " + strings.Repeat("x", 101), cause: "longer than 107"},
		"v1 bare LF":      {wire: "PROXY TCP4 192.0.2.1 192.0.2.2 12345 443\n", cause: "malformed"},
		"v1 wrong family": {wire: "PROXY TCP4 2001:db8::1 2001:db8::2 12345 443\r\n", cause: "malformed"},
		"v1 bad port":     {wire: "PROXY TCP4 192.0.2.1 192.0.2.2 65536 443\r\n", cause: "malformed"},
		"v2 too long":     {wire: v2Signature + "\x21\x11\x10\x01", cause: "longer than 4112"},
		"v2 short block":  {wire: v2("\x21\x21", block4), cause: "malformed"},
		"v2 bad command":  {wire: v2("\x22\x11", block4), cause: "malformed"},
		"v2 UDP":          {wire: v2("\x21\x12", block4), cause: "datagrams"},
		"version 3":       {wire: v2("\x31\x11", block4), cause: "malformed"},
	}
}

func TestProxy(t *testing.T) {
	for name, c := range proxyCases() {
		t.Run(name, func(t *testing.T) {
			if c.cause != "" {
				if _, _, err := ReadProxy([]byte(c.wire)); err == nil || !strings.Contains(err.Error(), c.cause) {
					t.Fatalf("error %v, want one with %q", err, c.cause)
				}
				return
			}
			for cut := range len(c.wire) {
				if _, _, err := ReadProxy([]byte(c.wire[:cut])); !errors.Is(err, ErrShort) {
					t.Fatalf("cut at %d: %v, want ErrShort", cut, err)
				}
			}
			for _, after := range []string{"", "GET / HTTP/1.1\r\n"} {
				if got, n, err := ReadProxy([]byte(c.wire + after)); err != nil || got != c.want || n != len(c.wire) {
					t.Errorf("followed by %q: %v, %d, %v; want %v, %d", after, got, n, err, c.want, len(c.wire))
				}
			}
		})
	}
}

// However the header is split on its way, the answer must be the same.
func FuzzProxy(f *testing.F) {
	for _, c := range proxyCases() {
		f.Add([]byte(c.wire))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, n, err := ReadProxy(wire)
		if errors.Is(err, ErrShort) && len(wire) >= MaxProxy {
			t.Fatalf("wants more than %d bytes", len(wire))
		}
		if err != nil {
			return
		}
		if got.Source.Addr().Is4In6() || got.Source.IsValid() != got.Destination.IsValid() {
			t.Fatalf("addresses %v", got)
		}
		if exact, m, err := ReadProxy(wire[:n]); err != nil || exact != got || m != n {
			t.Fatalf("the header alone gives %v, %d, %v; with what follows, %v, %d", exact, m, err, got, n)
		}
		for cut := range n {
			if _, _, err := ReadProxy(wire[:cut]); !errors.Is(err, ErrShort) {
				t.Fatalf("cut at %d of %d: %v, want ErrShort", cut, n, err)
			}
		}
	})
}
