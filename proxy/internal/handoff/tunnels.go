package handoff

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/drover-lb/drover/internal/state"
	"github.com/drover-lb/drover/proxy/internal/sock"
	"github.com/drover-lb/drover/proxy/internal/tunnel"
)

// SocketName is where, in the state folder, the process in charge takes tunnels. An old
// process whose successor has been replaced too finds the newest one there.
const SocketName = "handoff.sock"

// batchTimeout bounds how long a batch of tunnels stands still.
const batchTimeout = 10 * time.Second

// Move offers all of a set's tunnels to the process in charge. Those that it does not take carry on here.
func Move(stateDir string, tunnels *tunnel.Set) error {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	conn, err := state.Dial(ctx, filepath.Join(stateDir, SocketName))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	for {
		offer := tunnels.Offer(maxFDs / 2)
		if len(offer.Records) == 0 {
			return nil
		}
		err := deliver(conn, offer)
		if offer.Settle(err == nil); err != nil {
			return err
		}
	}
}

// deliver returns nil exactly if the other process runs the tunnels: both at once would shuffle their bytes.
func deliver(conn *net.UnixConn, offer *tunnel.Offer) error {
	_ = conn.SetDeadline(time.Now().Add(batchTimeout))
	if err := send(conn, message{Tunnels: offer.Records}, offer.FDs...); err != nil {
		return err
	}
	answer, _, err := receive(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// After this, an answer either is here already or can no longer be sent.
		_, _ = conn.CloseRead(), conn.SetDeadline(time.Time{})
		answer, _, err = receive(conn)
	}
	if err == nil && !answer.Taken {
		err = errors.New(answer.Failed)
	}
	return err
}

// A Receiver takes tunnels from older processes.
type Receiver struct {
	ln      *net.UnixListener
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Receive calls adopt for each tunnel that comes, until Close.
func Receive(stateDir string, poller *sock.Poller, adopt func(r *tunnel.Record, client, node *sock.Conn)) (*Receiver, error) {
	ln, err := state.Listen(filepath.Join(stateDir, SocketName))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Receiver{ln: ln, stop: stop}
	r.running.Go(func() {
		for ctx.Err() == nil {
			conn, err := ln.AcceptUnix()
			if err != nil {
				select { // out of descriptors, unless it is closed
				case <-ctx.Done():
				case <-time.After(100 * time.Millisecond):
				}
				continue
			}
			r.running.Go(func() {
				defer func() { _ = conn.Close() }()
				defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
				for take(conn, poller, adopt) == nil {
				}
			})
		}
	})
	return r, nil
}

// take answers only when nothing more can fail, and touches the tunnels only if the answer went out.
func take(conn *net.UnixConn, poller *sock.Poller, adopt func(r *tunnel.Record, client, node *sock.Conn)) error {
	m, fds, err := receive(conn)
	conns := make([]*sock.Conn, 0, len(fds))
	for i := 0; err == nil && i < len(fds); i++ {
		var c *sock.Conn
		if c, err = poller.Adopt(fds[i]); err != nil {
			closeAll(fds[i+1:])
		} else {
			conns = append(conns, c)
		}
	}
	if err != nil {
		_ = send(conn, message{Failed: err.Error()})
	} else {
		err = send(conn, message{Taken: true})
	}
	if err != nil {
		for _, c := range conns {
			_ = c.Close()
		}
		return err
	}
	for i := range m.Tunnels {
		adopt(&m.Tunnels[i], conns[2*i], conns[2*i+1])
	}
	return nil
}

// Close returns once no more tunnels can come.
func (r *Receiver) Close() {
	r.stop()
	_ = r.ln.Close()
	r.running.Wait()
}
