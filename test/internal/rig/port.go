package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
)

// Ports come from below the kernel's ephemeral range and Kubernetes' NodePorts,
// so no outgoing connection takes one between FreePort and its use.
const firstPort, portCount = 12000, 18000

// FreePort returns a port that is free for TCP and UDP, and that no other test, in any process, is given.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		if reserve(t, fmt.Sprint("port-", port)) && unbound(port) {
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

// reserve claims a name until the test ends. The kernel frees an abstract socket even after a crash.
func reserve(t testing.TB, name string) bool {
	ln, err := net.Listen("unix", "@drover-test-"+name)
	if err == nil {
		t.Cleanup(func() { ln.Close() })
	}
	return err == nil
}

func unbound(port int) bool {
	// A child that is being started holds a copy of each descriptor, which would keep the port taken.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for _, kind := range []int{syscall.SOCK_STREAM, syscall.SOCK_DGRAM} {
		fd, err := syscall.Socket(syscall.AF_INET, kind|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			return false
		}
		err = syscall.Bind(fd, &syscall.SockaddrInet4{Port: port})
		syscall.Close(fd)
		if err != nil {
			return false
		}
	}
	return true
}
