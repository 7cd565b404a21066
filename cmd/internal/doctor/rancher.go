package doctor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/internal/discover"
	"github.com/drover-lb/drover/internal/outbound"
	"github.com/drover-lb/drover/internal/probe"
	"github.com/drover-lb/drover/internal/textfile"
)

// rancher tests a site that has shown itself to be Rancher. served is the chain that drover has for it, or nil.
func (e *exam) rancher(ctx context.Context, s *site, calls []*call, served []*x509.Certificate) {
	calls = slices.DeleteFunc(calls, func(c *call) bool {
		if !c.isRancher() {
			e.blind(c, c.first.status)
		}
		return !c.isRancher()
	})
	api := e.rancherAPI(s)
	mode := e.agentMode(ctx, calls[0], api)
	each(calls, 16, func(c *call) {
		e.of(c, testSite).ok("Rancher answers, with no redirect loop")
		e.websocket(ctx, c, api)
		e.links(ctx, c)
		if c.member != nil && c.secure() {
			e.agents(ctx, c, c.chainOf(served), mode)
		}
	})
	e.streams(ctx, calls[0], api)
}

// rancherAPI finds a token that is meant for s. A site that only claims to be Rancher gets none.
func (e *exam) rancherAPI(s *site) *config.Rancher {
	var api *config.Rancher
	for _, p := range e.pools {
		if p.Discover != nil && p.Discover.Rancher != nil {
			if u, err := url.Parse(p.Discover.Rancher.URL); err == nil && strings.EqualFold(u.Hostname(), s.host) {
				api = new(*p.Discover.Rancher)
			}
		}
	}
	named := slices.Contains(e.Hosts, s.host) || len(e.Hosts) == 0 && (s.alone || slices.ContainsFunc(s.pool.Health, func(c config.Check) bool {
		return c.Host == s.host && c.Path == "/ping"
	}))
	if e.TokenFile != "" && named {
		api = cmp.Or(api, &config.Rancher{URL: s.origin()})
		api.TokenFile = e.TokenFile
	}
	return api
}

// withToken asks c's node with the token, if there is one and a client's would be as safe on that way.
func (e *exam) withToken(ctx context.Context, c *call, api *config.Rancher, path string, fields http.Header) (reply, bool) {
	if api == nil || c.member == nil {
		return reply{}, false
	}
	token, err := textfile.Secret(api.TokenFile)
	if err != nil {
		return reply{}, false
	}
	w := c.way
	if c.passedThrough() {
		roots, err := outbound.Roots(e.cfg.Outbound.CA, api.CA)
		if err != nil {
			return reply{}, false
		}
		w.tls = &tls.Config{ServerName: c.host, RootCAs: roots}
	}
	fields.Set("Authorization", "Bearer "+token)
	got := w.get(ctx, path, fields)
	return got, got.err == nil
}

type setting struct {
	Value, Default string
	Links          struct{ Self string }
}

func (r reply) setting() (s setting, ok bool) {
	ok = r.status == http.StatusOK && json.Unmarshal(r.body, &s) == nil
	return s, ok
}

// agentMode returns Rancher's agent-tls-mode, or "" if it cannot be read.
func (e *exam) agentMode(ctx context.Context, c *call, api *config.Rancher) string {
	got, sent := e.withToken(ctx, c, api, "/v3/settings/agent-tls-mode", http.Header{})
	if s, ok := got.setting(); ok {
		return cmp.Or(s.Value, s.Default)
	}
	switch about := e.about(testAgents, c.subject()); {
	case e.TokenFile == "":
	case api == nil:
		about.note("name Rancher's host with --host", "the token was not used, as the file has several hosts")
	case !sent:
		about.note("put the root of Rancher's certificate in outbound.ca", "the token was not sent, as Rancher's certificate cannot be verified")
	case got.status == http.StatusNotFound:
		return "system-store" // a Rancher from before the setting
	default:
		about.note("use a token that has no scope and has not expired", "agent-tls-mode cannot be read with the token: %d", got.status)
	}
	return ""
}

// agents tests that an agent would trust what it is shown. Browsers use other roots, so the UI proves nothing.
func (e *exam) agents(ctx context.Context, c *call, chain []*x509.Certificate, mode string) {
	about := e.of(c, testAgents)
	got := c.get(ctx, "/cacerts", nil)
	if got.status != http.StatusOK {
		about.warning("let /cacerts through to Rancher with no login", "agents need /cacerts, which gave no 200")
		return
	}
	pinned := x509.NewCertPool()
	empty := !pinned.AppendCertsFromPEM(got.body)
	why := "/cacerts is empty"
	if !empty && chain != nil {
		why = "/cacerts does not vouch for the certificate from " + issuer(chain)
	}
	fix := "set the chart value agentTLSMode=system-store, or privateCA=true with the issuer's root in the secret tls-ca; then redeploy the agents"
	if c.route.TLS.Mode == config.TLSInternal {
		fix = "set the chart value privateCA=true, with the output of \"drover ca\" in the secret tls-ca; then redeploy the agents"
	}
	public, _ := outbound.Roots(e.cfg.Outbound.CA)
	switch {
	case chain != nil && trusts(pinned, chain):
		about.ok("/cacerts vouches for the certificate, so agents can connect")
	case mode == "system-store" && (c.route.TLS.Mode == config.TLSACME || chain != nil && trusts(public, chain)):
		about.ok("agents use their system's roots, which suits this certificate")
	case chain == nil && !empty:
		about.note("start drover, and run this again", "whether agents trust drover's certificate is not tested, as there is none to see")
	case mode == "strict":
		about.fault(fix, "browsers work, but agents cannot connect: agent-tls-mode is strict, and %s", why)
	case mode == "system-store":
		about.warning("set the chart value privateCA=true, with the issuer's root in the secret tls-ca",
			"agents may not connect: %s, and this machine's own roots do not trust the certificate", why)
	default:
		about.warning(fix+"; --token-file tells whether that is needed", "agents cannot connect if agent-tls-mode is strict, as on new installs: %s", why)
	}
}

// websocket needs no token. Rancher refuses a foreign Origin before it asks who is there,
// but only in an upgrade, so that refusal shows that the upgrade got through.
func (e *exam) websocket(ctx context.Context, c *call, api *config.Rancher) {
	const path = "/v3/subscribe"
	about := e.of(c, testWebsocket)
	own := c.get(ctx, path, upgrade(c.origin()))
	switch {
	case own.err != nil:
		about.fault(passUpgrades, "a websocket upgrade gets no reply: %s", cause(own.err))
	case own.status == http.StatusForbidden:
		about.fault("keep the Host header, with its port, all the way to Rancher", "a browser's websocket from %s gets 403", c.origin())
	case own.status >= http.StatusInternalServerError:
		about.fault(passUpgrades, "a websocket upgrade gets %d", own.status)
	case own.status != http.StatusSwitchingProtocols && c.get(ctx, path, upgrade("https://drover-doctor.invalid")).status == own.status:
		about.fault(passUpgrades, "a websocket upgrade reaches Rancher as a plain request")
	default:
		got, sent := e.withToken(ctx, c, api, path, upgrade(c.origin()))
		if sent && got.status != http.StatusSwitchingProtocols && got.status != http.StatusUnauthorized && got.status != http.StatusForbidden {
			about.fault(passUpgrades, "a websocket upgrade with the token gets %d", got.status)
		} else {
			about.ok("a browser's websocket upgrade gets through")
		}
	}
}

func (e *exam) links(ctx context.Context, c *call) {
	const path = "/v3/settings/cacerts"
	s, ok := c.get(ctx, path, nil).setting()
	if !ok || s.Links.Self == "" {
		return
	}
	plain := func(link string) string { return strings.ToLower(strings.Replace(link, ":443/", "/", 1)) }
	if about := e.of(c, testLinks); plain(s.Links.Self) == plain(c.origin()+path) {
		about.ok("Rancher's links lead to %s", c.origin())
	} else {
		about.fault("keep the Host header with its port, and pass X-Forwarded-Host and X-Forwarded-Proto on unchanged",
			"Rancher's links lead to %s, not %s", probe.Text(strings.TrimSuffix(s.Links.Self, path)), c.origin())
	}
}

// streams tests that ingress-nginx lets a shell be silent for longer than its default of 60 s.
func (e *exam) streams(ctx context.Context, c *call, api *config.Rancher) {
	const annotation, advised = "nginx.ingress.kubernetes.io/proxy-read-timeout", 1800
	// Only ingress-nginx answers /healthz, and nothing else, for a host that it does not know.
	stranger := c.way
	stranger.authority, stranger.fields, stranger.overrides = "drover-doctor.invalid", nil, nil
	if stranger.tls != nil {
		stranger.tls = unverified("")
	}
	health := stranger.get(ctx, "/healthz", nil)
	if c.member == nil || health.status != http.StatusOK || bytes.Equal(stranger.get(ctx, "/ping", nil).body, []byte("pong")) {
		return
	}
	var sources []config.Discover
	if e.Kubeconfig != "" {
		sources = append(sources, config.Discover{Kubernetes: &config.Kubernetes{Kubeconfig: e.Kubeconfig}})
	}
	if d := c.pool.Discover; d != nil && d.Kubernetes != nil {
		sources = append(sources, config.Discover{Kubernetes: d.Kubernetes})
	}
	if api != nil {
		sources = append(sources, config.Discover{Rancher: api})
	}
	about, why := e.about(testStreams, c.subject()), ""
	for _, source := range sources {
		ctx, cancel := context.WithTimeout(ctx, 2*e.Timeout)
		annotations, err := discover.IngressAnnotations(ctx, source, e.cfg.Outbound, "cattle-system", "rancher")
		cancel()
		if err != nil {
			cause, _ := split(err)
			why = cmp.Or(why, cause)
			continue
		}
		seconds, err := strconv.Atoi(annotations[annotation])
		if err != nil {
			seconds = 60
		}
		if seconds >= advised {
			about.ok("ingress-nginx lets shells and logs be silent for %d s", seconds)
		} else {
			// Not a fault, since the controller's ConfigMap may raise it for every Ingress.
			about.warning("kubectl -n cattle-system annotate --overwrite ingress rancher "+annotation+"=1800, and proxy-send-timeout likewise",
				"ingress-nginx ends silent shells and logs after %d s, as the Ingress \"rancher\" has no longer proxy-read-timeout", seconds)
		}
		return
	}
	about.note("give --kubeconfig or --token-file, with the right to read the Ingress cattle-system/rancher",
		"whether ingress-nginx ends silent shells after 60 s is not tested: %s", cmp.Or(why, "that needs access to the cluster"))
}
