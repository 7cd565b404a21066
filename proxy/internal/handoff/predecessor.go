package handoff

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"time"
)

// A Predecessor is the process that has started this one, and waits to hear Ready or Fail.
type Predecessor struct {
	Estate
	conn *net.UnixConn
}

// Inherit returns nil if this process was not started by an upgrade.
func Inherit() (*Predecessor, error) {
	number := os.Getenv(envSocket)
	if number == "" {
		return nil, nil
	}
	_ = os.Unsetenv(envSocket) // programs that drover runs have no such descriptor
	fd, err := strconv.Atoi(number)
	var conn *net.UnixConn
	if err == nil {
		conn, err = unixConn(fd)
	}
	if err != nil {
		return nil, fmt.Errorf("%s names no socket: %w\n  fix: unset it; only an upgrade sets it", envSocket, err)
	}
	p := &Predecessor{conn: conn}
	if err := p.read(); err != nil {
		p.Fail(err)
		return nil, err
	}
	return p, nil
}

func (p *Predecessor) read() error {
	_ = p.conn.SetDeadline(time.Now().Add(startTimeout))
	for {
		m, fds, err := receive(p.conn)
		if err != nil {
			return err
		}
		if m.Start != nil {
			p.StateDir, p.Pools, p.Lock = m.Start.StateDir, m.Start.Pools, os.NewFile(uintptr(fds[0]), "lock")
			return nil
		}
		for i, l := range m.Listeners {
			l.FD = fds[i]
			p.Listeners = append(p.Listeners, l)
		}
	}
}

// Ready says that this process serves. If the predecessor has died, that is all the more reason to go on.
func (p *Predecessor) Ready() { p.answer(message{Ready: true}) }

// Fail says why this process will not serve.
func (p *Predecessor) Fail(err error) { p.answer(message{Failed: err.Error()}) }

func (p *Predecessor) answer(m message) {
	_ = send(p.conn, m)
	_ = p.conn.Close()
}
