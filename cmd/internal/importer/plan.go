package importer

import (
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-lb/drover/config"
)

// A plan is what a reader understood, in drover's terms.
type plan struct {
	routes      []*route
	proxied     map[string][]string // listen address to the peers that send it a PROXY header
	trusted     []string
	accessLog   bool
	http, https string // the addresses of those two listeners; "" if the input has none
}

type route struct {
	at     *statement
	listen string   // ":443" or "10.0.0.1:443"
	hosts  []string // none for the fallback
	path   string
	tls    serverTLS
	target
}

// A target is what happens to a route's clients. Without a backend or a redirect, they are refused.
type target struct {
	scheme            config.Scheme
	backend           *backend
	redirect          string
	httpsPort         string // set for a redirect to the same host and path over HTTPS
	access            access
	request, response []config.Header
	maxBody           string
	timeouts          config.Timeouts
	proxyProtocol     string
}

func (t target) refuses() bool { return t.backend == nil && t.redirect == "" && t.httpsPort == "" }

// A serverTLS is how a route ends TLS. Its zero value ends none.
type serverTLS struct {
	at        *statement // that names the certificate
	mode      config.TLSMode
	cert, key string
	clientCA  string
	only13    bool
}

func (r *route) needsHello() bool {
	return r.tls.mode != "" || r.scheme == config.TCP && len(r.hosts) > 0
}

// finish leaves only routes that drover accepts together.
func (p *plan) finish() {
	p.replaceCertbot()
	p.nameListeners()
	p.resolveRedirects()
	p.resolveRefusals()
	for len(p.routes) > 0 && !p.verify() {
	}
}

// certbotName returns the name that certbot keeps a certificate under, or "".
func certbotName(cert string) string {
	_, rest, _ := strings.Cut(cert, "/letsencrypt/live/")
	name, _, _ := strings.Cut(rest, "/")
	// A second certificate for one name gets a folder such as "example.com-0001".
	if i := strings.LastIndex(name, "-"); i > 0 && len(name)-i == len("-0001") && isNumber(name[i+1:]) {
		return name[:i]
	}
	return name
}

func (p *plan) replaceCertbot() {
	for _, r := range p.routes {
		switch t := &r.tls; {
		case certbotName(t.cert) == "":
		case slices.ContainsFunc(r.hosts, isWildcard):
			t.at.remark(`make them readable by drover's user, or set up "acme.dns" and write tls: acme`,
				"certbot's files are kept for a wildcard host, which needs the DNS-01 challenge")
		case len(r.hosts) == 0:
			t.mode, t.cert, t.key = config.TLSInternal, "", ""
			t.at.remark(`add the certificate's other names, if it has any, to the "host" that has tls: acme`,
				"ACME orders certificates by name, so clients that ask for no listed host get one from drover's internal CA")
		default:
			t.mode, t.cert, t.key = config.TLSACME, "", ""
			t.at.remark("stop certbot's timer after the switch, and add acme: {email: you@example.com}",
				"certbot's files became tls: acme, since certbot loses port 80 to drover, which renews by itself")
		}
	}
}

// nameListeners chooses the addresses of "http" and "https": the standard ports,
// or else the two ends of a redirect to HTTPS.
func (p *plan) nameListeners() {
	secure, plain := map[string]bool{}, map[string]bool{}
	for _, r := range p.routes {
		secure[r.listen] = secure[r.listen] || r.needsHello()
		plain[r.listen] = plain[r.listen] || r.tls.mode == "" && r.scheme != config.TCP
	}
	httpsPort := "443"
	for _, r := range p.routes {
		if port := portOf(r.listen); !secure[r.listen] && (port == "80" && portOf(p.http) != "80" || r.httpsPort != "" && p.http == "") {
			p.http = r.listen
		}
	}
	if i := slices.IndexFunc(p.routes, func(r *route) bool { return r.listen == p.http && r.httpsPort != "" }); i >= 0 {
		httpsPort = p.routes[i].httpsPort
	}
	for _, port := range []string{"443", httpsPort} {
		for _, r := range p.routes {
			if p.https == "" && portOf(r.listen) == port && !plain[r.listen] && r.listen != p.http {
				p.https = r.listen
			}
		}
	}
}

// An index finds the routes of a listener by host pattern.
type index map[[2]string][]*route

func newIndex(routes []*route, wanted func(*route) bool) index {
	x := index{}
	for _, r := range routes {
		if wanted(r) {
			for _, host := range orFallback(r.hosts) {
				x[[2]string{r.listen, host}] = append(x[[2]string{r.listen, host}], r)
			}
		}
	}
	return x
}

// taker returns a route that would take the clients of this host and path, if they had none of their own.
func (x index) taker(listen, host, urlPath string) *route {
	for _, pattern := range append([]string{host}, wider(host)...) {
		for _, r := range x[[2]string{listen, pattern}] {
			if under(urlPath, r.path) {
				return r
			}
		}
	}
	return nil
}

// resolveRedirects drops the redirects to HTTPS that the http listener makes anyway, and spells out the others.
func (p *plan) resolveRedirects() {
	served := newIndex(p.routes, func(r *route) bool { return r.httpsPort == "" && !r.refuses() })
	var routes []*route
	for _, r := range p.routes {
		if r.httpsPort == "" {
			routes = append(routes, r)
			continue
		}
		for _, host := range orFallback(r.hosts) {
			rival := served.taker(r.listen, host, r.path)
			implied := r.listen == p.http && r.httpsPort == portOf(p.https) && r.path == "/" && rival == nil &&
				(host == "" || served.taker(p.https, host, "/") != nil && len(served[[2]string{r.listen, host}]) == 0)
			switch {
			case implied:
				if len(r.at.notes) == 0 {
					r.at.fate = dropped
				}
			case host != "" && !isWildcard(host):
				own := *r
				own.hosts, own.httpsPort = []string{host}, ""
				own.redirect = "https://" + strings.TrimSuffix(net.JoinHostPort(host, r.httpsPort), ":443")
				routes = append(routes, &own)
			case rival != nil:
				r.at.lose("the redirect to HTTPS is not translated for a wildcard or for any host, so plain HTTP would be served")
			default:
				r.at.skip(`add a route with "redirect" for each host`, "the redirect to HTTPS is not translated for a wildcard or for any host")
			}
		}
	}
	p.routes = routes
}

// resolveRefusals makes a refusal a route that denies everyone, if another route would otherwise take its clients.
func (p *plan) resolveRefusals() {
	served := newIndex(p.routes, func(r *route) bool { return !r.refuses() })
	p.routes = slices.DeleteFunc(p.routes, func(r *route) bool {
		if !r.refuses() {
			return false
		}
		for _, host := range orFallback(r.hosts) {
			if rival := served.taker(r.listen, host, r.path); rival != nil {
				r.target = target{scheme: rival.scheme, backend: rival.backend, redirect: rival.redirect, access: clients{}.access()}
				return false
			}
		}
		return true
	})
}

var draftLine = regexp.MustCompile(`,? (first )?on line \d+`)

// verify has drover's own reader judge the plan, and takes out the routes that it refuses.
// It reports whether there were none. Files are left to `drover check`, as they may be on another machine.
func (p *plan) verify() bool {
	out := p.render(false)
	_, err := config.Parse([]byte(out.text.String()), "")
	refusal, failed := errors.AsType[*config.Error](err)
	if !failed {
		return true
	}
	refused := map[*route]config.Problem{}
	for _, problem := range slices.Backward(refusal.Problems) {
		for _, r := range out.owners[problem.Line] {
			refused[r] = problem
		}
	}
	blameAll := len(refused) == 0
	p.routes = slices.DeleteFunc(p.routes, func(r *route) bool {
		problem, found := refused[r]
		if blameAll {
			problem = refusal.Problems[0]
		} else if !found {
			return false
		}
		// The line numbers in the reader's words are those of a draft that nobody sees.
		cause := draftLine.ReplaceAllString(problem.Cause, "")
		if r.access.isOpen() && r.tls.clientCA == "" {
			r.at.skip("", "this is not translated, as drover would refuse it: %s", cause)
		} else {
			r.at.lose("this and its access rules are not translated, as drover would refuse it: %s", cause)
		}
		return true
	})
	return false
}
