package discover

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/drover-lb/drover/internal/outbound"
)

// requestTimeout bounds one request that is not a watch, with the whole of its reply.
const requestTimeout = 30 * time.Second

// A client speaks to one API with one set of credentials, for one round.
type client struct {
	server        string // a URL with no user and no final slash
	transport     *http.Transport
	authorization string // the header's value, or ""
	fixes         fixes
}

// fixes are the remedies that differ between Rancher and Kubernetes.
type fixes struct {
	address, trust, unauthorized, forbidden string
}

func (c *client) close() { c.transport.CloseIdleConnections() }

// get decodes the object at path into the struct that into points to.
func (c *client) get(ctx context.Context, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.open(ctx, path, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := newDecoder(body).value(into); err != nil {
		return c.unreadable(path, err)
	}
	return nil
}

// open returns the body of a 200 reply. It follows no redirect, which could take the credentials elsewhere.
func (c *client) open(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server+path, nil)
	if err != nil {
		return nil, failure(err, c.fixes.address, "the API's address is not a URL")
	}
	req.URL.RawQuery = query.Encode()
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", "drover")
	if c.authorization != "" {
		req.Header.Set("Authorization", c.authorization)
	}
	reply, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, c.unreachable(req, err)
	}
	if reply.StatusCode == http.StatusOK {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	if to, err := reply.Location(); err == nil {
		return nil, failure(nil, c.fixes.address+"; if it is right, the proxy before the API must send X-Forwarded-Proto: https",
			"%s redirects to %s", c.server+path, c.quote(to.Scheme+"://"+to.Host+to.Path))
	}
	// Rancher's "status" may be a number or a string, and its "code" may be missing: only the HTTP status counts.
	var problem struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(reply.Body, 16<<10)).Decode(&problem) // a proxy's page has no message
	return nil, c.refused(path, reply.StatusCode, problem.Message)
}

func (c *client) refused(path string, code int, message string) error {
	cause := strings.TrimSpace(fmt.Sprintf("%s gave %d %s", c.server+path, code, http.StatusText(code)))
	if message = c.quote(message); message != "" && message != http.StatusText(code) {
		cause += ": " + message
	}
	switch code {
	case http.StatusUnauthorized:
		return &Error{Cause: cause, Fix: c.fixes.unauthorized, err: errUnauthorized}
	case http.StatusForbidden:
		return &Error{Cause: cause, Fix: c.fixes.forbidden, err: errForbidden}
	case http.StatusNotFound:
		return &Error{Cause: cause, Fix: c.fixes.address, err: errNotFound}
	case http.StatusProxyAuthRequired:
		return &Error{Cause: cause, Fix: "put the right user and password in the proxy's URL"}
	case http.StatusGone:
		return &Error{Cause: cause, Fix: "ask again", err: errExpired}
	}
	return &Error{Cause: cause, Fix: "see whether the API, and any proxy before it, is healthy"}
}

func (c *client) unreachable(req *http.Request, err error) error {
	proxy, proxyErr := c.transport.Proxy(req)
	if proxyErr != nil {
		return proxyErr
	}
	if refusal, ok := errors.AsType[*outbound.ProxyError](err); ok {
		return refusal
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		issuer := ""
		if chain := untrusted.UnverifiedCertificates; len(chain) > 0 {
			issuer = chain[len(chain)-1].Issuer.String()
		}
		return failure(err, c.fixes.trust+"; behind a proxy that opens TLS, put its root in outbound.ca",
			"the certificate of %s, issued by %q, is not trusted: %s", c.server, c.quote(issuer), c.quote(untrusted.Err.Error()))
	}
	if proxy != nil {
		return failure(err, "check the proxy, or list the host in outbound.no_proxy",
			"cannot reach %s through the proxy %s: %s", c.server, proxy.Host, c.reason(err))
	}
	return failure(err, c.fixes.address+"; if it needs a forward proxy, set outbound.proxy", "cannot reach %s: %s", c.server, c.reason(err))
}

func (c *client) unreadable(path string, err error) error {
	fix := "see whether the API, and any proxy before it, is healthy"
	if _, notJSON := errors.AsType[*json.SyntaxError](err); notJSON || errors.Is(err, errNoList) {
		fix = c.fixes.address
	}
	return failure(err, fix, "cannot read the reply from %s: %s", c.server+path, c.reason(err))
}

// reason leaves out the local port, so that a fault that repeats reads the same and is logged once.
func (c *client) reason(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "timed out"
	}
	for {
		op, ok := errors.AsType[*net.OpError](err)
		if !ok || op.Err == nil {
			return c.quote(err.Error())
		}
		err = op.Err
	}
}

// quote makes the server's words fit for an error, even if they repeat the token.
func (c *client) quote(text string) string {
	if _, secret, _ := strings.Cut(c.authorization, " "); secret != "" {
		text = strings.ReplaceAll(text, secret, "[token]")
		if _, key, _ := strings.Cut(secret, ":"); key != "" {
			text = strings.ReplaceAll(text, key, "[token]")
		}
	}
	return quotable(text)
}
