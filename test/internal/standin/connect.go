package standin

import (
	"context"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"

	"golang.org/x/net/http2"
)

// ConnectClient is for websocket.Dial. It opens the websocket as a stream of HTTP/2 (RFC 8441), as browsers do.
func ConnectClient(t testing.TB, address string, roots *x509.CertPool) *http.Client {
	transport := &http2.Transport{ //nolint:staticcheck // net/http's client refuses to send :protocol
		TLSClientConfig: &tls.Config{RootCAs: roots},
		DialTLSContext: func(ctx context.Context, _, _ string, config *tls.Config) (net.Conn, error) {
			conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
			if err == nil {
				context.AfterFunc(t.Context(), func() { conn.Close() })
			}
			return conn, err
		},
	}
	return &http.Client{Transport: extendedConnect{transport}}
}

// An extendedConnect turns an HTTP/1.1 handshake into a CONNECT, and its reply back.
type extendedConnect struct{ next http.RoundTripper }

func (e extendedConnect) RoundTrip(upgrade *http.Request) (*http.Response, error) {
	body, sender := io.Pipe()
	req, err := http.NewRequestWithContext(upgrade.Context(), http.MethodConnect, upgrade.URL.String(), body)
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{":protocol": {"websocket"}, "Sec-Websocket-Version": {"13"}}
	resp, err := e.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	accept := sha1.Sum([]byte(upgrade.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	resp.StatusCode, resp.Body = http.StatusSwitchingProtocols, duplex{resp.Body, sender}
	resp.Header = http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Accept": {base64.StdEncoding.EncodeToString(accept[:])},
	}
	return resp, nil
}

type duplex struct {
	io.ReadCloser
	sender *io.PipeWriter
}

func (d duplex) Write(p []byte) (int, error) { return d.sender.Write(p) }
func (d duplex) Close() error                { return errors.Join(d.sender.Close(), d.ReadCloser.Close()) }
