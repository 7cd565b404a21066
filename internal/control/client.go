package control

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"syscall"
	"time"

	"github.com/drover-lb/drover/internal/state"
	"github.com/drover-lb/drover/internal/status"
)

// ErrNotRunning means that there is no socket, or that the process which made it has gone.
var ErrNotRunning = errors.New("no drover is running")

// errCut means that the process hung up without a whole reply.
var errCut = errors.New("drover hung up before it had answered")

// A Client sends commands to the drover behind one socket. Each has a connection
// of its own, so after an upgrade the same Client reaches the new process.
type Client struct{ socket string }

// NewClient does not connect yet.
func NewClient(socketPath string) *Client { return &Client{socketPath} }

// Status asks for a snapshot.
func (c *Client) Status(ctx context.Context) (status.Status, error) {
	body, err := c.exchange(ctx, http.MethodGet, statusPath, nil)
	if errors.Is(err, errCut) {
		// An upgrade may have replaced the process just as it was asked.
		body, err = c.exchange(ctx, http.MethodGet, statusPath, nil)
	}
	var s status.Status
	if err == nil {
		err = json.Unmarshal(body, &s)
	}
	return s, err
}

// Reload has the process apply its configuration file.
func (c *Client) Reload(ctx context.Context) (warnings []string, err error) {
	out, err := post(ctx, c, reloadPath, struct{}{})
	return out.Warnings, err
}

// Drain starts a drain, and returns the nodes that it concerns.
func (c *Client) Drain(ctx context.Context, req DrainRequest) ([]NodeRef, error) {
	out, err := post(ctx, c, drainPath, req)
	return out.Nodes, err
}

// Undrain ends a drain, and returns the nodes that it concerned.
func (c *Client) Undrain(ctx context.Context, pool, node string) ([]NodeRef, error) {
	out, err := post(ctx, c, undrainPath, NodeRef{pool, node})
	return out.Nodes, err
}

// Upgrade returns once a new process serves.
func (c *Client) Upgrade(ctx context.Context, over time.Duration) (pid int, err error) {
	out, err := post(ctx, c, upgradePath, period{over})
	return out.PID, err
}

// Stop starts a graceful stop.
func (c *Client) Stop(ctx context.Context, grace time.Duration) error {
	_, err := post(ctx, c, stopPath, period{grace})
	return err
}

func post[R any](ctx context.Context, c *Client, path string, req R) (outcome, error) {
	var out outcome
	body, err := json.Marshal(req)
	if err == nil {
		body, err = c.exchange(ctx, http.MethodPost, path, body)
	}
	if err == nil {
		err = json.Unmarshal(body, &out)
	}
	return out, err
}

// exchange returns the body of a successful reply.
func (c *Client) exchange(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequest(method, "http://drover"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Close = true
	conn, err := state.Dial(ctx, c.socket)
	if err != nil {
		return nil, c.dialError(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	code, body, err := roundTrip(conn, req)
	var out outcome
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("no answer on %s: %w", c.socket, ctx.Err())
	case err != nil:
		return nil, fmt.Errorf("%w: %w\n  fix: see \"drover status\" and its log for what was done", errCut, err)
	case code == http.StatusOK:
		return body, nil
	case json.Unmarshal(body, &out) == nil && out.Error != "":
		return nil, errors.New(out.Error)
	default:
		return nil, fmt.Errorf("the running drover does not understand %s (status %d)\n  fix: use the binary that it was started from", path, code)
	}
}

func roundTrip(conn io.ReadWriter, req *http.Request) (code int, body []byte, err error) {
	if err := req.Write(conn); err != nil {
		return 0, nil, err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	return resp.StatusCode, body, err
}

func (c *Client) dialError(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w at %s", ErrNotRunning, c.socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot open %s: %w\n  fix: run this command as drover's user, or with sudo", c.socket, fs.ErrPermission)
	default:
		return fmt.Errorf("cannot reach drover at %s: %w", c.socket, err)
	}
}
