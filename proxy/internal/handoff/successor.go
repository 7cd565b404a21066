package handoff

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// startTimeout is how long a new process has to become ready.
const startTimeout = 60 * time.Second

// envSocket names the descriptor on which a new process finds its predecessor.
const envSocket = "DROVER_UPGRADE_FD"

// An Estate is what a new process needs before it can serve.
type Estate struct {
	StateDir  string
	Lock      *os.File
	Listeners []Listener
	Pools     []byte
}

// Executable returns the path by which this program was started. It keeps a symbolic link,
// which an update may point elsewhere, and must be called before the file is replaced.
func Executable() (string, error) {
	running, err := os.Executable()
	if err != nil {
		return "", err
	}
	if named, err := exec.LookPath(os.Args[0]); err == nil {
		a, errA := os.Stat(named)
		b, errB := os.Stat(running)
		if errA == nil && errB == nil && os.SameFile(a, b) {
			return filepath.Abs(named)
		}
	}
	return running, nil
}

// EndsContainer reports whether this process's exit would end its successor too: it is
// the first process of a container, or the only child of that, as under tini or "sh -c".
func EndsContainer() bool {
	if os.Getpid() == 1 {
		return true
	}
	if os.Getppid() != 1 || os.Getenv("NOTIFY_SOCKET") != "" {
		return false
	}
	children, err := os.ReadFile("/proc/1/task/1/children")
	if err != nil { // a kernel without that file
		name, _ := os.ReadFile("/proc/1/comm")
		return slices.Contains([]string{"tini", "docker-init", "dumb-init", "catatonit", "podman-init", "sh"}, strings.TrimSpace(string(name)))
	}
	return strings.TrimSpace(string(children)) == strconv.Itoa(os.Getpid())
}

// ErrExited means that the new process ended without saying why.
var ErrExited = errors.New("it exited")

// Start runs the program at path with this process's arguments, and returns its id once it serves.
// If it does not come to that, it has been ended. The estate's descriptors stay the caller's.
func Start(ctx context.Context, path string, e Estate) (pid int, err error) {
	syscall.ForkLock.RLock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(pair[0])
		unix.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(pair[1]), "upgrade")
	defer func() { _ = theirs.Close() }()
	conn, err := unixConn(pair[0])
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()

	cmd := exec.Command(path, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{theirs}
	// With WATCHDOG_PID naming another process, the new one would not feed systemd's watchdog.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WATCHDOG_PID=") }), envSocket+"=3")
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	_ = theirs.Close()

	_ = conn.SetDeadline(time.Now().Add(startTimeout))
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	sendErr := bequeath(conn, e)
	answer, _, err := receive(conn)
	if err == nil && sendErr == nil && answer.Ready {
		go func() { _ = cmd.Wait() }() // so that it leaves no zombie if it ends first
		return cmd.Process.Pid, nil
	}

	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	switch {
	case answer.Failed != "":
		return 0, errors.New(answer.Failed)
	case ctx.Err() != nil:
		return 0, errors.New("a stop came first")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, fmt.Errorf("it was not ready within %v", startTimeout)
	}
	return 0, fmt.Errorf("%w (%v)", ErrExited, cmd.ProcessState)
}

func bequeath(conn *net.UnixConn, e Estate) error {
	for some := range slices.Chunk(e.Listeners, maxFDs) {
		var fds []int
		for _, l := range some {
			fds = append(fds, l.FD)
		}
		if err := send(conn, message{Listeners: some}, fds...); err != nil {
			return err
		}
	}
	return send(conn, message{Start: &start{e.StateDir, e.Pools}}, int(e.Lock.Fd()))
}

// unixConn takes over fd.
func unixConn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "upgrade")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	if conn, ok := conn.(*net.UnixConn); ok {
		return conn, nil
	}
	return nil, errors.Join(errors.New("it is not a Unix socket"), conn.Close())
}
