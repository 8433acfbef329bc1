package resolver

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/dial"
)

const (
	// CoreDNS closes a connection after 8 s idle.
	idleTimeout = 5 * time.Second
	maxIdle     = 4
	// keptPatience is how long a kept connection may be silent before a new one is asked too.
	keptPatience = 400 * time.Millisecond
	// secondFamilyWait bounds the wait for one family once the other has addresses.
	secondFamilyWait = 250 * time.Millisecond
	// partialTTL is the most that an answer holds if part of its lookup failed.
	partialTTL = 5 * time.Second
)

// connPool lends each connection to one lookup at a time: CoreDNS answers a
// connection's queries in turn, so a slow name would hold up the rest.
type connPool struct {
	mu         sync.Mutex
	idle       []*idleConn
	generation int // connections from before closeIdle are not taken back
	// link is the way to the servers, which may be through any dialer.
	link dial.Link
}

type idleConn struct {
	conn   net.Conn
	server string
	expiry *time.Timer
}

// exchange asks one server, on a kept connection if reuse allows. If that stays
// silent, as it would once its way has frozen, a new one is asked too.
func (p *connPool) exchange(ctx context.Context, dialer proxy.ContextDialer, server string, reuse bool, name string, types []uint16) (records, error) {
	kept, generation := p.take(server, reuse)
	if kept == nil {
		return p.ask(ctx, dialer, server, nil, generation, name, types)
	}
	ask := func(ctx context.Context, n int) (records, error) {
		if n > 0 {
			return p.ask(ctx, dialer, server, nil, generation, name, types)
		}
		return p.ask(ctx, dialer, server, kept, generation, name, types)
	}
	// Any failure is final, since ask has tried a new connection by then.
	final := func(int, error) bool { return true }
	return dial.Hedge[records]{Try: ask, Due: dial.Staggered(2, p.link.Patience(keptPatience)), Failed: final}.Run(ctx)
}

// ask uses conn unless it is nil. What is left unanswered when the
// server closes a connection is asked again on a new one.
func (p *connPool) ask(ctx context.Context, dialer proxy.ContextDialer, server string, conn net.Conn, generation int, name string, types []uint16) (records, error) {
	q := &query{name: name, pending: map[uint16]uint16{}, found: records{ttl: maxTTL}}
	for _, qtype := range types {
		q.pending[qtype] = dns.Id()
	}
	for ; ; conn = nil {
		kept, asked := conn != nil, len(q.pending)
		if !kept {
			var err error
			if conn, err = dialer.DialContext(dial.Repeatable(ctx), "tcp", server); err != nil {
				return q.result(dialError{err})
			}
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		start := time.Now()
		err := q.roundTrip(conn)
		if stop() && err == nil && conn.SetReadDeadline(time.Time{}) == nil {
			p.put(conn, server, generation)
		} else {
			_ = conn.Close()
		}
		if err == nil {
			p.link.Sample(time.Since(start))
			return q.result(nil) // the answer holds, whatever became of its connection
		}
		if ctx.Err() != nil {
			return q.result(fmt.Errorf("no answer: %w", ctx.Err()))
		}
		if errors.Is(err, os.ErrDeadlineExceeded) || !kept && len(q.pending) == asked {
			return q.result(err)
		}
	}
}

// query is the questions about one name, and the answers so far.
type query struct {
	name    string
	pending map[uint16]uint16 // type to id
	found   records
	failure error // the first reply that was no answer
}

// roundTrip asks all pending questions in one write, and reads their replies.
func (q *query) roundTrip(conn net.Conn) error {
	var wire []byte
	for _, qtype := range slices.Sorted(maps.Keys(q.pending)) {
		question := new(dns.Msg).SetQuestion(q.name, qtype)
		question.Id = q.pending[qtype]
		packed, err := question.Pack()
		if err != nil {
			return err
		}
		wire = append(binary.BigEndian.AppendUint16(wire, uint16(len(packed))), packed...)
	}
	if _, err := conn.Write(wire); err != nil {
		return err
	}
	for len(q.pending) > 0 {
		if len(q.found.addrs) > 0 {
			_ = conn.SetReadDeadline(time.Now().Add(secondFamilyWait))
		}
		reply, err := readReply(conn, q.name, q.pending)
		if err != nil {
			return err
		}
		part, err := readRecords(reply)
		if q.failure = cmp.Or(q.failure, err); err == nil {
			q.found.merge(part)
		}
	}
	return nil
}

// result makes do with one family's addresses if the other's question failed.
func (q *query) result(err error) (records, error) {
	if !isTunnelDown(err) {
		err = cmp.Or(q.failure, err)
	}
	if err != nil && len(q.found.addrs) > 0 {
		q.found.ttl, err = min(q.found.ttl, partialTTL), nil
	}
	return q.found, err
}

func readReply(conn net.Conn, name string, pending map[uint16]uint16) (*dns.Msg, error) {
	var reply *dns.Msg
	wire, err := (&dns.Conn{Conn: conn}).ReadMsgHeader(nil)
	if err == nil {
		reply, err = unpack(wire)
	}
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
