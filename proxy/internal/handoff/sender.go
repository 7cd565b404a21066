package handoff

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/drover-lb/drover/internal/state"
	"github.com/drover-lb/drover/proxy/internal/route"
	"github.com/drover-lb/drover/proxy/internal/tunnel"
)

// socketName is where, in the state folder, the process in charge takes tunnels. An old
// process whose successor has been replaced too finds the newest one there.
const socketName = "handoff.sock"

// batchTimeout bounds how long a batch of tunnels stands still.
const batchTimeout = 10 * time.Second

func dialHeir(stateDir string) (*net.UnixConn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	return state.Dial(ctx, filepath.Join(stateDir, socketName))
}

// ErrNoHeir means that no process is in charge of the state folder any more.
var ErrNoHeir = errors.New("the process in charge has gone")

// Ask returns those of an old process's claims that the process in charge would not route.
func Ask(stateDir string, claims []route.Claim) (disowned []route.Claim, err error) {
	conn, err := dialHeir(stateDir)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrNoHeir
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(askTimeout))
	if err := send(conn, message{Claims: claims}); err != nil {
		return nil, err
	}
	answer, _, err := receive(conn)
	return answer.Disowned, err
}

// Move offers all of a set's tunnels to the process in charge. Those that it does not take carry on here.
func Move(stateDir string, tunnels *tunnel.Set) error {
	conn, err := dialHeir(stateDir)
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
