package packaging

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/coder/websocket"
)

// A node stands behind drover. It echoes on websockets, and holds /slow until it is released.
type node struct {
	address string
	slow    chan struct{} // receives when /slow arrives; a send releases it
}

func startNode(t *testing.T, ln net.Listener) *node {
	n := &node{address: ln.Addr().String(), slow: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("/slow", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case n.slow <- struct{}{}:
		case <-t.Context().Done():
		}
		select {
		case <-n.slow:
			fmt.Fprint(w, "finished")
		case <-t.Context().Done():
		}
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		if ws, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(t.Context(), ws, websocket.MessageBinary)
			_, _ = io.Copy(conn, conn) // until either side ends it
			_ = ws.CloseNow()
		}
	})
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(func() { server.Close() })
	return n
}

// clientVia reaches every name at ip, and trusts the roots in rootPEM.
func clientVia(ip netip.Addr, rootPEM string) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(rootPEM))
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{RootCAs: roots},
		Dial: func(network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			return net.Dial(network, net.JoinHostPort(ip.String(), port))
		},
	}}
}

// get returns a reply's status and body, or the error, as text.
func get(client *http.Client, url string) string {
	reply, err := client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", reply.StatusCode, body)
}
