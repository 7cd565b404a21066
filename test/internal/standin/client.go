package standin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

// Client speaks HTTP/1.1 to address, whatever host a URL names.
func Client(t testing.TB, address string, roots *x509.CertPool) *http.Client {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		// Thousands of post-quantum handshakes under the race detector would take minutes.
		TLSClientConfig: &tls.Config{RootCAs: roots, CurvePreferences: []tls.CurveID{tls.X25519}},
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// HTTP2Client is Client for HTTP/2 and nothing else.
func HTTP2Client(t testing.TB, address string, roots *x509.CertPool) *http.Client {
	client := Client(t, address, roots)
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	client.Transport.(*http.Transport).Protocols = protocols
	return client
}

// FreshClient is Client with a new connection for each request.
func FreshClient(t testing.TB, address string, roots *x509.CertPool) *http.Client {
	client := Client(t, address, roots)
	client.Transport.(*http.Transport).DisableKeepAlives = true
	return client
}

// Ask sends a Node a GET or, with a body, a POST. It checks the reply, and returns the node's name.
func Ask(ctx context.Context, client *http.Client, url, body string) (node string, err error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	node, echoed, whole := strings.Cut(string(reply), "\n")
	if err == nil && (resp.StatusCode != http.StatusOK || !whole || echoed != body) {
		err = fmt.Errorf("%s %s over %s gave %d %q", method, url, resp.Proto, resp.StatusCode, reply)
	}
	return node, err
}
