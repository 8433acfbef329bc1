package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports lie below the ephemeral range, so that one stays free across a
// restart, and Konnectivity accepts it.
const (
	firstPort = 10000
	blockSize = 100
	blocks    = 220
)

var (
	// forking keeps a child from holding FreePort's trial listener until its exec. It guards ownPorts.
	forking  sync.RWMutex
	ownPorts ports
)

// FreePort returns a loopback port that is unused, and that no call returns
// again, in this process or in another that runs beside it.
func FreePort() (string, error) {
	forking.Lock()
	defer forking.Unlock()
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
		if l, err := listen(port); err == nil {
			return strconv.Itoa(port), l.Close()
		}
	}
	return "", errors.New("no free port on 127.0.0.1")
}

func (p *ports) claimBlock() bool {
	for _, block := range rand.Perm(blocks) {
		first := firstPort + block*blockSize
		if claim, err := listen(first); err == nil {
			p.claims = append(p.claims, claim)
			for port := first + 1; port < first+blockSize; port++ {
				p.unused = append(p.unused, port)
			}
			return true
		}
	}
	return false
}

func listen(port int) (net.Listener, error) {
	return net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
}
