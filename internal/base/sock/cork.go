package sock

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
)

// Batch holds what one write to a socket carries at most.
type Batch [256 << 10]byte

var batches = sync.Pool{New: func() any { return new(Batch) }}

// BorrowBatch returns a batch, which the caller releases.
func BorrowBatch() *Batch { return batches.Get().(*Batch) }

// Release gives b back.
func (b *Batch) Release() { batches.Put(b) }

// Corked goes below TLS, which would make a write of each 16 KiB, and wake the far end for each.
type Corked struct {
	net.Conn
	writing sync.Mutex
	err     error // under writing

	mu   sync.Mutex // TLS also writes when it reads
	held []byte     // nil outside WriteThrough

	handshaking bool
	greeted     int // bytes read meanwhile
}

// maxHandshake is several times a real chain of certificates, of whose bytes crypto/x509 can make 50 times as many.
const maxHandshake = 64 << 10

var errLongHandshake = errors.New("its certificates are longer than 64 KiB")

// Handshake runs that of the layer above c.
func (c *Corked) Handshake(ctx context.Context, above *tls.Conn) error {
	c.handshaking = true
	defer func() { c.handshaking = false }()
	return above.HandshakeContext(ctx)
}

func (c *Corked) Read(p []byte) (int, error) {
	if !c.handshaking {
		return c.Conn.Read(p)
	}
	if c.greeted >= maxHandshake {
		return 0, errLongHandshake
	}
	n, err := c.Conn.Read(p[:min(len(p), maxHandshake-c.greeted)])
	c.greeted += n
	return n, err
}

// NetConn returns the connection below.
func (c *Corked) NetConn() net.Conn { return c.Conn }

func (c *Corked) Write(p []byte) (int, error) {
	c.mu.Lock()
	if c.held == nil {
		c.mu.Unlock()
		return Write(c.Conn, p)
	}
	defer c.mu.Unlock()
	c.held = append(c.held, p...)
	return len(p), nil
}

// WriteThrough writes p to the layer above c, and passes on what that makes of it in few writes.
// After an error, the layer above is out of step with its peer, and so are all later writes.
func (c *Corked) WriteThrough(above io.Writer, p []byte) (written int, err error) {
	const record, piece = 16 << 10, len(Batch{}) - 1024
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	if len(p) <= record {
		return above.Write(p)
	}
	batch := BorrowBatch()
	defer batch.Release()
	for written < len(p) {
		c.mu.Lock()
		c.held = batch[:0]
		c.mu.Unlock()
		n, err := above.Write(p[written:min(len(p), written+piece)])
		c.mu.Lock()
		if err == nil {
			_, err = Write(c.Conn, c.held)
		}
		c.held = nil
		c.mu.Unlock()
		if err != nil {
			c.err = err
			return written, err
		}
		written += n
	}
	return written, nil
}

// CloseThrough closes the layer above c, or only c if that layer's goodbye would wait for a write or be out of step.
func (c *Corked) CloseThrough(above io.Closer) error {
	if !c.writing.TryLock() {
		return c.Close()
	}
	defer c.writing.Unlock()
	if c.err != nil {
		return c.Close()
	}
	return above.Close()
}
