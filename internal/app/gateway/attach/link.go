package attach

import (
	"context"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"
	"sigs.k8s.io/apiserver-network-proxy/proto/header"

	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/packets"
	"github.com/kegress/kegress/internal/base/pipe"
)

const (
	// closeTimeout is how long a door waits for its visitor to leave, and a link for the server to end it.
	closeTimeout = 5 * time.Second
	// maxVisitors bounds the connections to one link's names.
	maxVisitors = 1024
)

// link is one stream to a server, which takes it for an agent.
type link struct {
	server *server
	names  []string
	// used is called at each dial to a ticket's link. It is nil for a door's.
	used       func()
	life       context.Context
	end        context.CancelCauseFunc
	registered chan struct{} // closed once the server has answered, or the link has ended

	sending sync.Mutex // held from the start until rpc is set
	rpc     agent.AgentService_ConnectClient

	mu      sync.Mutex
	conns   map[int64]*conn
	lastID  int64
	users   int // dials, until their connections are closed
	retired bool
}

// open runs with the Listener's mu held, and does not wait.
func (s *server) open(used func(), names ...string) *link {
	k := &link{server: s, names: names, used: used, registered: make(chan struct{}), conns: map[int64]*conn{}}
	k.life, k.end = context.WithCancelCause(s.life)
	k.sending.Lock()
	s.links[k] = struct{}{}
	s.running.Go(func() {
		k.end(k.run())
		s.mu.Lock()
		delete(s.links, k)
		s.mu.Unlock()
		k.mu.Lock()
		defer k.mu.Unlock()
		for _, c := range k.conns {
			c.inner.Reset()
		}
	})
	return k
}

func (k *link) run() (err error) {
	k.rpc, err = k.server.connect(k.life, url.Values{string(header.Host): k.names}.Encode())
	k.sending.Unlock()
	if err == nil {
		_, err = k.rpc.Header()
	}
	close(k.registered)
	for in := new(packets.Incoming); err == nil; {
		if err = k.rpc.RecvMsg(in); err != nil || in.Other == nil {
			continue
		}
		k.mu.Lock()
		data, closed := k.conns[in.Other.GetData().GetConnectID()], k.conns[in.Other.GetCloseRequest().GetConnectID()]
		dial := in.Other.GetDialRequest()
		if dial != nil {
			k.users++
		}
		k.mu.Unlock()
		switch {
		case dial != nil:
			go k.answer(dial)
		case data != nil:
			in.ID, in.Data = data.id, &data.inbound // the next is probably its too
			_, _ = in.Data.Write(in.Other.GetData().GetData())
		case closed != nil:
			_ = closed.inner.Close()
		}
	}
	return err
}

func (k *link) send(packet *client.Packet) error {
	k.sending.Lock()
	defer k.sending.Unlock()
	if k.rpc == nil {
		return net.ErrClosed
	}
	return k.rpc.Send(packet)
}

// drain asks the server for no more dials. An old one does not know the word.
func (k *link) drain() { _ = k.send(&client.Packet{Type: client.PacketType_DRAIN}) }

// answer leaves no dial unanswered, since an old server would keep that for good.
func (k *link) answer(dial *client.DialRequest) {
	serve, err := k.choose(dial)
	if err != nil {
		_ = k.send(packets.DialResponse(dial.GetRandom(), 0, err.Error()))
		k.release(0)
		return
	}
	near, inner := pipe.New()
	k.mu.Lock()
	k.lastID++
	c := &conn{Conn: near, link: k, id: k.lastID, inbound: inbound{inner: inner}}
	k.conns[c.id] = c
	k.mu.Unlock()
	if k.send(packets.DialResponse(dial.GetRandom(), c.id, "")) != nil || k.life.Err() != nil {
		inner.Reset()
	}
	serve(c)
}

// choose returns what to do with a dial's connection.
func (k *link) choose(dial *client.DialRequest) (serve func(net.Conn), _ error) {
	l := k.server.Listener
	host, port, _ := net.SplitHostPort(dial.GetAddress())
	own := slices.Contains(k.names, host)
	if !own {
		l.noteStray()
	}
	k.mu.Lock()
	crowded := k.users > maxVisitors
	k.mu.Unlock()
	switch {
	case dial.GetProtocol() != "tcp":
		return nil, net.UnknownNetworkError(dial.GetProtocol())
	case !strings.HasSuffix(host, mux.Domain):
		return l.Foreign(k.life, dial.GetAddress())
	case !own || crowded:
		return nil, errNoTicket
	case port != mux.Port: // a probe, which asks only for a sign of life
		return sayAndWait([]byte("\n")), nil
	case k.used == nil:
		ticket, err := l.issue()
		return sayAndWait(ticket.Bytes()), err
	}
	k.used()
	return func(c net.Conn) {
		select {
		case l.transports <- transport{c.(*conn)}:
		case <-l.life.Done():
			_ = c.Close()
		}
	}, nil
}

// sayAndWait lets the visitor close first. An old server logs the other order as an error.
func sayAndWait(text []byte) func(net.Conn) {
	return func(c net.Conn) {
		_, _ = c.Write(text)
		_ = c.SetReadDeadline(time.Now().Add(closeTimeout))
		_, _ = c.Read(make([]byte, 1))
		_ = c.Close()
	}
}

// retire closes the link once it has no user.
func (k *link) retire() {
	k.mu.Lock()
	k.retired = true
	k.users++
	k.mu.Unlock()
	k.release(0)
}

// release ends a use of the link, after the connection id, if any, has been closed.
func (k *link) release(id int64) {
	k.server.mu.Lock()
	shed := k.server.shed
	k.server.mu.Unlock()
	k.mu.Lock()
	delete(k.conns, id)
	k.users--
	last := k.users == 0 && k.retired && !shed
	k.mu.Unlock()
	if last {
		// A link that a lost sidecar has blocked sends nothing more.
		time.AfterFunc(closeTimeout, func() { k.end(net.ErrClosed) })
	}
	if id != 0 {
		_ = k.send(packets.CloseResponse(id))
	}
	if last {
		k.sending.Lock()
		defer k.sending.Unlock()
		if k.rpc != nil {
			_ = k.rpc.CloseSend()
		}
	}
}
