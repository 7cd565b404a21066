package config

import (
	"fmt"
	"strings"
)

type listenerDraft struct {
	Listener
	line   int // 0 if the file never gives its address
	addr   address
	off    bool
	broken bool // its address has an error
	used   bool
}

// A listenerSet is the listeners that are implied, declared, or made by a route's "listen".
type listenerSet struct {
	r           *reader
	all         []*listenerDraft
	names       []string
	byName      map[string]*listenerDraft // in lower case
	bySocket    map[address]*listenerDraft
	http, https *listenerDraft
	taken       map[address]*listenerDraft // the sockets to bind
	takenPorts  map[uint16]*listenerDraft
}

func readListeners(v value) *listenerSet {
	s := &listenerSet{
		r: v.r, byName: map[string]*listenerDraft{}, bySocket: map[address]*listenerDraft{},
		taken: map[address]*listenerDraft{}, takenPorts: map[uint16]*listenerDraft{},
	}
	s.http, s.https = s.add(HTTPListener, address{port: 80}), s.add(HTTPSListener, address{port: 443})
	for _, entry := range v.entries(`{https: ":8443"}`) {
		if !isName(entry.key) || isNumber(entry.key) {
			v.r.errors.add(entry.line, nameFix+`, as in {api: ":6443"}`, "%s cannot be a listener's name", quote(entry.key))
			continue
		}
		l, implied := s.byName[strings.ToLower(entry.key)]
		if !implied {
			l = s.add(entry.key, address{})
		}
		l.read(entry, implied)
	}
	for _, l := range s.all {
		s.names = append(s.names, l.Name)
		// A declared listener may take the address of an implied one. Port 0 is a new socket each time.
		if first := s.bySocket[l.addr.socket()]; !l.off && l.addr.port != 0 && (first == nil || first.line == 0) {
			s.bySocket[l.addr.socket()] = l
		}
	}
	return s
}

const nameFix = `use up to 63 letters, digits, ".", "-" and "_"`

// isName reports whether s can name a pool or a listener in a URL, a metric and a file name.
func isName(s string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	return s != "" && len(s) <= maxName && strings.Trim(s, letters) == "" && s[0] != '.' && s[0] != '-'
}

func (s *listenerSet) add(name string, addr address) *listenerDraft {
	l := &listenerDraft{Listener: Listener{Name: name}, addr: addr}
	s.all = append(s.all, l)
	s.byName[strings.ToLower(name)] = l
	return l
}

func (l *listenerDraft) read(v value, implied bool) {
	l.line = v.line
	v.key = fmt.Sprintf("listener %q", l.Name)
	if v.isMap() {
		m := v.mapping("listeners")
		l.ProxyProtocol = prefixes(m.get("proxy_protocol").list())
		if implied && !m.get("address").given() {
			return
		}
		v = m.need("address", `":6443"`)
	}
	if l.off = v.isOff(); !l.off {
		addr, ok := v.listenAddress()
		l.addr, l.broken = addr, !ok
	}
}

// find returns the listener that a route's "listen" means, or nil after an error.
func (s *listenerSet) find(v value) *listenerDraft {
	text, ok := v.text()
	if !ok {
		return nil
	}
	if l := s.byName[strings.ToLower(text)]; l != nil {
		return l
	}
	if !isNumber(text) && !strings.Contains(text, ":") && !isIP(text) {
		if !s.r.errors.full() {
			v.reject(`write an address such as ":6443", define it under "listeners"`+oneOf(text, s.names), "is not a listener")
		}
		return nil
	}
	addr, ok := v.listenAddress()
	if !ok {
		return nil
	}
	l := s.bySocket[addr.socket()]
	if l == nil {
		l = s.add(addr.String(), addr)
		l.line = v.line
		s.bySocket[addr.socket()] = l
	}
	return l
}

// bound returns the listeners that are needed, and reports those that could not all be bound.
func (s *listenerSet) bound() []Listener {
	var list []Listener
	for _, l := range s.all {
		if !l.used && !l.off && l != s.http && l != s.https {
			s.r.warnings.add(l.line, fmt.Sprintf("add a route with listen: %s, or remove it", l.Name), "no route uses listener %q, so it is not bound", l.Name)
		}
		if l.off || l.broken || !l.used && (l != s.http || !s.https.used) {
			continue
		}
		if other := s.overlap(l.addr); other != nil {
			fix := "give each its own port or IP address, or put their routes on one listener"
			if other == s.http && !other.used {
				fix = `write listeners: {http: off}, or give "http" this address and use it: it is bound whenever "https" is`
			}
			s.r.errors.add(max(l.line, other.line), fix, "listeners %q (%s) and %q (%s) cannot both be bound", other.Name, other.addr, l.Name, l.addr)
		}
		s.taken[l.addr.socket()], s.takenPorts[l.addr.port] = l, l
		l.Address = l.addr.String()
		list = append(list, l.Listener)
	}
	return list
}

// overlap returns a bound listener that leaves no room for addr.
func (s *listenerSet) overlap(addr address) *listenerDraft {
	switch addr = addr.socket(); {
	case addr.port == 0:
		return nil
	case addr.host == "":
		return s.takenPorts[addr.port]
	case s.taken[addr] != nil:
		return s.taken[addr]
	}
	return s.taken[address{port: addr.port}]
}

// chooseProtocols decides what each listener expects first, and reports routes that disagree about it.
func (s *listenerSet) chooseProtocols(sites []*site) {
	secure, plain := map[*listenerDraft]*site{}, map[*listenerDraft]*site{}
	endsTLS := false
	for _, site := range sites {
		l := site.listener
		endsTLS = endsTLS || site.host != "" && site.tls.Mode != TLSOff
		if site.needsHello() && secure[l] == nil {
			secure[l] = site
		}
		if site.plainHTTP() && plain[l] == nil {
			plain[l] = site
		}
	}
	for _, site := range sites {
		l, first := site.listener, site.routes[0]
		plainListener := l == s.http || l != s.https && plain[l] != nil && (site.tcp() || secure[l] == nil || plain[l].line() < secure[l].line())
		reason := "it is for plain HTTP"
		if plain[l] != nil && l != s.http {
			reason = fmt.Sprintf("the route on line %d is plain HTTP", plain[l].line())
		}
		switch {
		case plainListener && site.needsHello() && site.tls.Mode == TLSOff:
			first.fail(`remove "host" to take all other connections, use an http:// route, or listen on "https"`,
				"a tcp:// route finds its host in the TLS handshake, but listener %q has no TLS: %s", l.Name, reason)
		case plainListener && site.needsHello():
			first.fail("write tls: off, or use another listener", "%s ends TLS, but listener %q has no TLS: %s", site, l.Name, reason)
		case site.plainHTTP() && l == s.https:
			first.fail(`remove "tls: off", or use another listener`, "%s is plain HTTP, but listener %q is for TLS", site, l.Name)
		case site.plainHTTP() && !plainListener && !secure[l].tcp():
			first.fail(`remove "tls: off", or use another listener`,
				"%s is plain HTTP, but listener %q has TLS for the route on line %d", site, l.Name, secure[l].line())
		}
	}
	for _, l := range s.all {
		switch {
		case plain[l] != nil, l == s.http && (!l.used || endsTLS):
			l.Protocol = ProtocolHTTP
		case secure[l] != nil:
			l.Protocol = ProtocolTLS
		default:
			l.Protocol = ProtocolTCP
		}
	}
}
