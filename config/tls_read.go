package config

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
)

// A tlsDraft is a route's "tls" as written. Its Mode is "" if that is left to drover.
type tlsDraft struct {
	TLS
	value
	leaf *x509.Certificate
}

func readTLS(v value) *tlsDraft {
	d := &tlsDraft{value: v, TLS: TLS{MinVersion: tls.VersionTLS12}}
	if !v.isMap() {
		if d.Mode = readTLSMode(v); d.Mode == TLSOff {
			d.MinVersion = 0
		}
		return d
	}
	m := v.mapping("routes.tls")
	d.Mode = readTLSMode(m.get("mode"))
	d.Cert, d.Key, d.leaf = m.pair()
	d.ClientCA = m.get("client_ca").caFile()
	if m.get("min_version").choice("1.2", "1.3") == "1.3" {
		d.MinVersion = tls.VersionTLS13
	}
	switch files := m.get("cert").given() || m.get("key").given(); {
	case d.Mode == TLSOff && len(m.members) > 1:
		m.get("mode").fail(`remove "mode", or the other keys`, "TLS is off, so the other keys would not be used")
	case d.Mode == TLSOff:
		d.MinVersion = 0
	case files && d.Mode != "":
		m.get("mode").fail(`remove "mode", or "cert" and "key"`, "a certificate comes from %s or from files, not both", d.Mode)
	case files:
		d.Mode = TLSFiles
	}
	return d
}

func readTLSMode(v value) TLSMode {
	s, ok := v.text()
	switch mode := TLSMode(strings.ToLower(s)); {
	case mode == TLSACME, mode == TLSInternal:
		return mode
	case v.isOff():
		return TLSOff
	case ok:
		v.reject(`write acme, internal, off or {cert: FILE, key: FILE}; to pass TLS through, use a tcp:// route without "tls"`, "is not known")
	}
	return ""
}

// A tlsChooser gives each site its TLS: what one of its routes says, else what
// the host has on another listener, else the default.
type tlsChooser struct {
	acme     ACME
	wantACME bool                 // the file has an "acme" section
	byHost   map[string]*tlsDraft // the first written one that ends TLS
}

func chooseTLS(sites []*site, acme ACME, wantACME bool) {
	c := tlsChooser{acme: acme, wantACME: wantACME, byHost: map[string]*tlsDraft{}}
	for _, s := range sites {
		if d := s.writtenTLS(); d != nil && d.Mode != TLSOff && c.byHost[s.host] == nil {
			c.byHost[s.host] = d
		}
	}
	secure, fallback := map[*listenerDraft]bool{}, map[*listenerDraft]bool{}
	for _, s := range sites {
		if s.host != "" {
			c.choose(s, c.byHost[s.host], true)
			secure[s.listener] = secure[s.listener] || s.needsHello()
		}
	}
	// A fallback speaks what its listener's other routes do.
	for _, s := range sites {
		if s.host == "" {
			c.choose(s, nil, secure[s.listener] || s.listener.Name == HTTPSListener)
			fallback[s.listener] = true
		}
	}
	for _, s := range sites {
		if isIP(s.host) && s.needsHello() && (s.tcp() || !fallback[s.listener]) {
			s.routes[0].get("host").warn(`use a DNS name, or replace "host" with "listen" to take the clients that send no name`,
				"clients send no name in a TLS handshake with an IP address, so they will not find %s", s.host)
		}
	}
}

func (s *site) writtenTLS() *tlsDraft {
	for _, route := range s.routes {
		if route.tls != nil {
			return route.tls
		}
	}
	return nil
}

func (c tlsChooser) choose(s *site, elsewhere *tlsDraft, secure bool) {
	d := s.writtenTLS()
	switch {
	case d != nil:
	case s.tcp() || !secure || s.listener.Name == HTTPListener:
		s.tls = TLS{Mode: TLSOff}
		return
	case elsewhere != nil:
		d = elsewhere
	default:
		d = &tlsDraft{value: s.routes[0].value, TLS: TLS{MinVersion: tls.VersionTLS12}}
	}
	mode, why := c.defaultMode(s.host)
	filled := func(t TLS) TLS {
		if t.Mode == "" {
			t.Mode = mode
		}
		return t
	}
	s.tls = filled(d.TLS)
	for _, route := range s.routes {
		if route.tls != nil && filled(route.tls.TLS) != s.tls {
			route.tls.fail(`write "tls" on one of them: the routes of a host share it`, "%s already has a different one, on line %d", s, d.line)
		}
	}
	switch {
	case d.Mode == "" && mode == TLSInternal:
		d.warn("have clients trust `drover ca`, and write tls: internal to say that this is meant; or use acme or certificate files",
			"%s gets a certificate from drover's internal CA, as %s", s, why)
	case s.tls.Mode == TLSACME:
		c.checkACME(s, d)
	case d.leaf != nil && s.host != "" && !covers(d.leaf, s.host):
		d.warn("use a certificate that lists this name", "the certificate in %s is not valid for %s", d.Cert, s.host)
	}
}

// defaultMode also says why, if it chooses the internal CA.
func (c tlsChooser) defaultMode(host string) (mode TLSMode, why string) {
	switch {
	case host == "":
		return TLSInternal, "it has no name to order one for"
	case !c.wantACME:
		return TLSInternal, `the file has no "acme"`
	case c.acme.Directory == letsEncrypt && isPrivateName(host):
		return TLSInternal, "it is not a public DNS name"
	}
	return TLSACME, ""
}

func (c tlsChooser) checkACME(s *site, d *tlsDraft) {
	const others = "use tls: internal or tls: {cert: FILE, key: FILE}"
	switch wildcard, name := splitWildcard(s.host); {
	case s.host == "":
		d.fail(`add "host", or `+others, "ACME needs a host to order a certificate for")
	case c.acme.Directory == letsEncrypt && isPrivateName(s.host):
		d.fail("set acme.directory to a private CA, or "+others, "Let's Encrypt issues no certificate for %s, which is not a public DNS name", s.host)
	case wildcard == "**.":
		d.fail(`write "*.`+name+`", pass TLS through with tcp://, or use tls: internal`, "no ACME certificate covers %s: a wildcard certificate is for one label", s.host)
	case wildcard != "" && c.acme.DNS == nil:
		d.fail("add acme.dns (rfc2136, cloudflare or exec), list the names one by one, or "+others,
			"an ACME certificate for the wildcard %s needs the DNS-01 challenge", s.host)
	}
}

// isPrivateName reports whether a host cannot have a public certificate. The
// suffixes are those that certmagic calls internal.
func isPrivateName(host string) bool {
	_, name := splitWildcard(host)
	return isIP(name) || !strings.Contains(name, ".") ||
		slices.ContainsFunc([]string{".localhost", ".local", ".internal", ".home.arpa"}, func(suffix string) bool {
			return strings.HasSuffix("."+name, suffix)
		})
}

func covers(leaf *x509.Certificate, host string) bool {
	if wildcard, name := splitWildcard(host); wildcard != "" {
		// Any name under it will do: the operator may serve only those that the certificate lists.
		return slices.ContainsFunc(leaf.DNSNames, func(listed string) bool { return strings.HasSuffix(strings.ToLower(listed), "."+name) })
	}
	return leaf.VerifyHostname(host) == nil
}
