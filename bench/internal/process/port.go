package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// Ports lie below the ephemeral range, so that one stays free across a
// restart, and Konnectivity accepts it.
const (
	firstPort = 10000
	blockSize = 100
	blocks    = 220
)

var (
	ownPortsMu sync.Mutex
	ownPorts   ports
)

// FreePort returns a loopback port that is unused, and that no call returns
// again, in this process or in another that runs beside it.
func FreePort() (string, error) {
	ownPortsMu.Lock()
	defer ownPortsMu.Unlock()
	return ownPorts.take()
}

// ports hands out the ports of blocks that it has claimed. A port is unbound
// until its server starts, and during a restart, so a trial alone would let two
// labs pick the same one. The claim is a listener on the block's first port.
type ports struct {
	claims []net.Listener
	unused []int
}

func (p *ports) take() (string, error) {
	for len(p.unused) > 0 || p.claimBlock() {
		port := p.unused[0]
		p.unused = p.unused[1:]
		if canBind(port) {
			return strconv.Itoa(port), nil
		}
	}
	return "", errors.New("no free port on 127.0.0.1")
}

func (p *ports) claimBlock() bool {
	for _, block := range rand.Perm(blocks) {
		first := firstPort + block*blockSize
		if claim, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(first)); err == nil {
			p.claims = append(p.claims, claim)
			for port := first + 1; port < first+blockSize; port++ {
				p.unused = append(p.unused, port)
			}
			return true
		}
	}
	return false
}

// canBind holds off every fork, since a child would keep the trial's socket until its exec.
func canBind(port int) bool {
	// Package os forks once without the lock, to learn whether it has pidfds. This has it do so now.
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
