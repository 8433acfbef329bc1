package resolver

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// zone gives each name's reply: a record such as "60 A 10.0.0.1", an rcode, or
// "silence". A key may end in a type, as in "a.test. AAAA". Other names are denied.
type zone map[string]string

// dialFunc is what a dial to one server does.
type dialFunc func(context.Context) (net.Conn, error)

// network is a dialer to DNS servers on pipes. A server's nth dial does the nth
// of its functions, and later dials the last.
type network struct {
	servers map[string][]dialFunc

	mu    sync.Mutex
	dials []string
}

func (n *network) DialContext(ctx context.Context, _, server string) (net.Conn, error) {
	n.mu.Lock()
	n.dials = append(n.dials, server)
	script := n.servers[server]
	if len(script) > 1 {
		n.servers[server] = script[1:]
	}
	n.mu.Unlock()
	return script[0](ctx)
}

func (n *network) dialled() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(n.dials, " ")
}

func serves(z zone) dialFunc { return hangsUpAfter(1000, z) }

// hangsUpAfter reads that many queries on a connection, and then closes it.
func hangsUpAfter(queries int, z zone) dialFunc {
	return func(context.Context) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_ = server.SetDeadline(time.Now().Add(time.Minute))
			// A pipe has no buffer, and the client writes all its questions before it reads.
			in := bufio.NewReader(server)
			for range queries {
				query, err := readQuery(in)
				if err != nil {
					return
				}
				if reply := z.reply(query); reply != nil {
					_ = (&dns.Conn{Conn: server}).WriteMsg(reply)
				}
			}
		}()
		return client, nil
	}
}

func readQuery(in io.Reader) (*dns.Msg, error) {
	var length uint16
	if err := binary.Read(in, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	wire, query := make([]byte, length), new(dns.Msg)
	if _, err := io.ReadFull(in, wire); err != nil {
		return nil, err
	}
	return query, query.Unpack(wire)
}

func (z zone) reply(query *dns.Msg) *dns.Msg {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	text := "NXDOMAIN"
	for _, key := range []string{"*", q.Name, q.Name + " " + dns.TypeToString[q.Qtype]} {
		if value, ok := z[key]; ok {
			text = value
		}
	}
	if text == "silence" {
		return nil
	}
	if rcode, ok := dns.StringToRcode[text]; ok {
		reply.Rcode = rcode
	} else if rr := record(q.Name + " " + text); rr.Header().Rrtype == q.Qtype || rr.Header().Rrtype == dns.TypeCNAME {
		reply.Answer = []dns.RR{rr}
		return reply
	}
	reply.Ns = []dns.RR{record("test. 30 SOA ns.test. admin.test. 1 1 1 1 30")}
	return reply
}

func record(text string) dns.RR {
	rr, err := dns.NewRR(text)
	if err != nil {
		panic(err)
	}
	return rr
}

func dialFails(after time.Duration, err error) dialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		select {
		case <-time.After(after):
			return nil, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// failsLate reports success, as an old Konnectivity server does, and the failure only on use.
func failsLate(read, write error) dialFunc {
	return func(context.Context) (net.Conn, error) {
		conn, other := net.Pipe()
		return brokenConn{conn, read, write}, other.Close()
	}
}

// endsUnseen gives connections that have ended by the time that their last reply is read.
func endsUnseen(dial dialFunc) dialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		return endedConn{conn}, err
	}
}

// answersAfter gives connections on which each query takes so long to arrive.
func answersAfter(delay time.Duration, dial dialFunc) dialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		return slowConn{conn, delay}, err
	}
}

type slowConn struct {
	net.Conn
	delay time.Duration
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.delay)
	return c.Conn.Write(p)
}

type endedConn struct{ net.Conn }

func (endedConn) SetReadDeadline(time.Time) error { return io.ErrClosedPipe }

type brokenConn struct {
	net.Conn
	read, write error
}

func (c brokenConn) Read([]byte) (int, error)    { return 0, c.read }
func (c brokenConn) Write(p []byte) (int, error) { return len(p), c.write }

type tunnelError struct {
	error
	down bool
}

func (e tunnelError) TunnelDown() bool { return e.down }

var (
	errNoAgent = fmt.Errorf("tunnel: %w", tunnelError{errors.New("no agent"), true})
	errRefused = tunnelError{errors.New("refused"), false}
)
