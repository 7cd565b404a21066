// Package standin has nodes that answer like Rancher, and clients that behave like its users and agents.
package standin

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// A Node serves these paths:
//
//	/ping        "pong", or 504 while it is Failing
//	/v3/connect  an agent's websocket; also at /shell, which nobody would list for rebalancing
//	/echo/…      a websocket, or any other upgrade, that returns what it gets
//	/hold        its name, once Release has been called
//	/watch       a line every 50 ms, for ever
//	/            its name, then the request's body
type Node struct {
	Name      string
	Failing   atomic.Bool
	Served    atomic.Int64 // requests for /
	Held      atomic.Int64 // requests for /hold
	GoingAway atomic.Int64 // agents' websockets that ended with code 1001

	t        testing.TB
	server   *http.Server
	ctx      context.Context
	released chan struct{}
	mu       sync.Mutex
	ln       []net.Listener
}

// NewNode makes a node that serves nothing until it is given listeners.
func NewNode(t testing.TB, name string) *Node {
	ctx, cancel := context.WithCancel(context.Background())
	n := &Node{Name: name, t: t, ctx: ctx, released: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("/", n.page)
	mux.HandleFunc("/ping", n.ping)
	mux.HandleFunc("/v3/connect", n.agent)
	mux.HandleFunc("/shell", n.agent)
	mux.HandleFunc("/echo/", n.echo)
	mux.HandleFunc("/hold", n.hold)
	mux.HandleFunc("/watch", n.watch)
	// Checks that only connect would fill the log with handshake errors.
	n.server = &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() {
		cancel()
		n.server.Close()
	})
	return n
}

// Listen opens a TCP address for a test.
func Listen(t testing.TB, address string) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return ln
}

// Serve answers plain HTTP on ln.
func (n *Node) Serve(ln net.Listener) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ln = append(n.ln, ln)
	go func() { _ = n.server.Serve(ln) }() // it ends when ln is closed
}

// ServeTLS answers HTTPS on ln.
func (n *Node) ServeTLS(ln net.Listener, cert tls.Certificate) {
	n.Serve(tls.NewListener(ln, &tls.Config{Certificates: []tls.Certificate{cert}}))
}

// Refuse closes the listeners. Connections that are open end after their next reply.
func (n *Node) Refuse() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, ln := range n.ln {
		ln.Close()
	}
	n.ln = nil
}

// Release answers every request for /hold, now and from now on.
func (n *Node) Release() { close(n.released) }

func (n *Node) page(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	n.mu.Lock()
	if n.ln == nil {
		w.Header().Set("Connection", "close")
	}
	n.mu.Unlock()
	n.Served.Add(1)
	fmt.Fprintf(w, "%s\n%s", n.Name, body)
}

func (n *Node) ping(w http.ResponseWriter, _ *http.Request) {
	if n.Failing.Load() {
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	fmt.Fprint(w, "pong")
}

func (n *Node) hold(w http.ResponseWriter, r *http.Request) {
	n.Held.Add(1)
	select {
	case <-n.released:
		fmt.Fprintln(w, n.Name)
	case <-r.Context().Done():
	}
}

func (n *Node) watch(w http.ResponseWriter, r *http.Request) {
	for i := 0; r.Context().Err() == nil; i++ {
		fmt.Fprintln(w, n.Name, i)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// agent sends its name, then checks that it gets 0, 1, 2… and sends each back.
func (n *Node) agent(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer hangUp(conn)
	message := []byte(n.Name)
	for want := 0; ; want++ {
		_ = conn.Write(n.ctx, websocket.MessageText, message) // the read fails too, and says how it was closed
		if _, message, err = conn.Read(n.ctx); err != nil {
			if websocket.CloseStatus(err) == websocket.StatusGoingAway {
				n.GoingAway.Add(1)
			}
			return
		}
		if string(message) != strconv.Itoa(want) {
			n.t.Errorf("%s got message %q from an agent, want %d", n.Name, message, want)
			return
		}
	}
}

func (n *Node) echo(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "websocket" {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			stream := websocket.NetConn(n.ctx, conn, websocket.MessageBinary)
			_, _ = io.Copy(stream, stream) // the client judges what came back
			hangUp(conn)
		}
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(n.ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered.Reader) // the client judges what came back
}

// hangUp closes a websocket that may be closed already.
func hangUp(conn *websocket.Conn) { _ = conn.CloseNow() }
