package resolver

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/proxy"
)

const (
	// CoreDNS closes a connection after 8 s idle.
	idleTimeout = 5 * time.Second
	maxIdle     = 4
	// secondFamilyWait bounds the wait for one family once the other has addresses.
	secondFamilyWait = 250 * time.Millisecond
	// partialTTL is the most that such a half answer holds.
	partialTTL = 5 * time.Second
)

// connPool lends each connection to one lookup at a time: CoreDNS answers a
// connection's queries in turn, so a slow name would hold up the rest.
type connPool struct {
	mu         sync.Mutex
	idle       []*idleConn
	generation int // connections from before closeIdle are not taken back
}

type idleConn struct {
	conn   net.Conn
	server string
	expiry *time.Timer
}

// exchange asks one server, on a kept connection if reuse allows.
func (p *connPool) exchange(ctx context.Context, dialer proxy.ContextDialer, server string, reuse bool, name string, types []uint16) (records, error) {
	for {
		conn, generation := p.take(server, reuse)
		kept := conn != nil
		if !kept {
			var err error
			if conn, err = dialer.DialContext(ctx, "tcp", server); err != nil {
				return records{}, err
			}
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		found, inStep, err := query(conn, name, types)
		if stop() && inStep {
			p.put(conn, server, generation)
			return found, err
		}
		_ = conn.Close()
		switch {
		case err == nil:
			return found, nil
		case ctx.Err() != nil:
			return records{}, fmt.Errorf("no answer: %w", ctx.Err())
		case !kept:
			return records{}, err
		}
		reuse = false // the server had closed it
	}
}

// query sends a question for each type in one write and reads the replies.
// inStep reports that all of them came, so that conn can be used again.
func query(conn net.Conn, name string, types []uint16) (found records, inStep bool, err error) {
	var wire []byte
	pending := map[uint16]uint16{} // type to id
	for _, qtype := range types {
		question := new(dns.Msg).SetQuestion(name, qtype)
		packed, err := question.Pack()
		if err != nil {
			return records{}, true, err
		}
		wire = append(binary.BigEndian.AppendUint16(wire, uint16(len(packed))), packed...)
		pending[qtype] = question.Id
	}
	if _, err := conn.Write(wire); err != nil {
		return records{}, false, err
	}
	found.ttl = maxTTL
	var failure error
	for len(pending) > 0 {
		reply, err := readReply(conn, name, pending)
		if err != nil {
			failure = err
			break
		}
		part, err := readRecords(reply)
		if failure = cmp.Or(failure, err); err == nil {
			found.merge(part)
		}
		if len(found.addrs) > 0 && len(pending) > 0 {
			_ = conn.SetReadDeadline(time.Now().Add(secondFamilyWait))
		}
	}
	_ = conn.SetReadDeadline(time.Time{})
	if failure != nil && len(found.addrs) > 0 {
		found.ttl, failure = min(found.ttl, partialTTL), nil
	}
	return found, len(pending) == 0, failure
}

func readReply(conn net.Conn, name string, pending map[uint16]uint16) (*dns.Msg, error) {
	reply, err := (&dns.Conn{Conn: conn}).ReadMsg()
	if err != nil {
		return nil, fmt.Errorf("reading the reply: %w", err)
	}
	if len(reply.Question) == 1 && reply.Response && strings.EqualFold(reply.Question[0].Name, name) {
		if id, ok := pending[reply.Question[0].Qtype]; ok && id == reply.Id {
			delete(pending, reply.Question[0].Qtype)
			return reply, nil
		}
	}
	return nil, errors.New("the reply is not for the question asked")
}

func (p *connPool) take(server string, reuse bool) (net.Conn, int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range slices.Backward(p.idle) {
		if reuse && c.server == server {
			return p.remove(i), p.generation
		}
	}
	return nil, p.generation
}

// remove runs with mu held.
func (p *connPool) remove(i int) net.Conn {
	c := p.idle[i]
	c.expiry.Stop()
	p.idle = slices.Delete(p.idle, i, i+1)
	return c.conn
}

func (p *connPool) put(conn net.Conn, server string, generation int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if generation != p.generation || len(p.idle) == maxIdle {
		_ = conn.Close()
		return
	}
	c := &idleConn{conn: conn, server: server}
	c.expiry = time.AfterFunc(idleTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, c); i >= 0 {
			_ = p.remove(i).Close()
		}
	})
	p.idle = append(p.idle, c)
}

func (p *connPool) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.generation++
	for len(p.idle) > 0 {
		_ = p.remove(0).Close()
	}
}
