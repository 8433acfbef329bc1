package load

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Restarts names the scenario that breaks a fleet. A turn takes half a minute, whatever the Duration.
const Restarts = "restarts"

const (
	fleetSize     = 3
	loginInterval = 50 * time.Millisecond
	// giveUp is how long a login may take.
	giveUp = client.MaxPause
	// A new server has no agent, and a stopped agent no successor, for gap.
	gap       = 1500 * time.Millisecond
	calm      = 500 * time.Millisecond
	frozenFor = 8 * time.Second
)

// login is one kind of them. The zone decides whether it passes the customer's proxy.
type login struct {
	protocol   client.Protocol
	zone, port string
	front      client.Front
}

var loginKinds = []login{
	{client.HTTPS, lab.ClusterZone, "443", client.Connect},
	{client.LDAPS, lab.ClusterZone, "636", client.SOCKS5},
	{client.StartTLS, lab.ClusterZone, "389", client.SOCKS5},
	{client.HTTPS, lab.PublicZone, "443", client.Connect},
}

// churn is one turn of Restarts.
type churn struct {
	contender
	running *subject.Running
	fleet   *lab.Tunnel
	tell    func(contender string, err error)
	kinds   []login
	// between is held to strike a fault, and keeps new logins from starting.
	between  sync.Mutex
	underWay atomic.Int64
	// caught are the logins that faults strike.
	caught sync.WaitGroup

	mu                   sync.Mutex
	made, failed         int
	faults               int
	lastFault            time.Time
	struck, struckFailed int
	slowest              time.Duration
	cut, lookWhole       int
	longestPause         time.Duration
}

func (c contender) restarts(o Options) ([]figure, error) {
	return c.onOwnTunnel(o, lab.TunnelOptions{Servers: fleetSize, Agents: fleetSize}, func(fleet *lab.Tunnel, running *subject.Running) ([]figure, error) {
		return (&churn{contender: c, running: running, fleet: fleet, tell: o.LoginFailed}).run()
	})
}

func (c *churn) run() ([]figure, error) {
	kinds := loginKinds
	if c.subject.Lacks(c.front(scenario{front: client.Connect}), "{https_proxy}") != "" {
		kinds = kinds[:len(kinds)-1]
	}
	c.kinds = kinds
	for _, kind := range kinds {
		if err := c.logIn(c.running, kind, 0); err != nil {
			return nil, fmt.Errorf("before any fault, %s: %w", kind.protocol, err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	var broken firstError
	for range longStreams {
		wg.Go(func() { broken.note(c.keepStream(ctx)) })
	}
	wg.Go(func() {
		for n := 1; ctx.Err() == nil; n++ {
			c.between.Lock()
			c.underWay.Add(1)
			c.between.Unlock()
			wg.Go(func() { c.countLogin(kinds[n%len(kinds)], n) })
			time.Sleep(loginInterval)
		}
	})
	err := c.breakFleet()
	c.caught.Wait()
	stop()
	wg.Wait()
	return []figure{
		{"logins made", count, float64(c.made)},
		{"logins failed", count, float64(c.failed)},
		{"logins that a fault struck", count, float64(c.struck)},
		{"of those, failed", count, float64(c.struckFailed)},
		{"slowest login", seconds, c.slowest.Seconds()},
		{"streams cut", count, float64(c.cut)},
		{"streams cut that looked whole", count, float64(c.lookWhole)},
		{"longest pause of a stream that went on", seconds, c.longestPause.Seconds()},
	}, cmp.Or(err, broken.get())
}

// breakFleet ends by freezing the agent that has run longest, and leaves it so: what hangs on it has to give up.
func (c *churn) breakFleet() error {
	for _, server := range c.fleet.Servers {
		c.strike(server.Kill)
		if err := server.ReplaceWithoutAgents(); err != nil {
			return err
		}
		time.Sleep(gap)
		if err := server.Start(); err != nil {
			return err
		}
	}
	for _, agent := range c.fleet.Agents {
		c.strike(agent.Process().Kill)
		time.Sleep(gap)
		if err := agent.Replace(); err != nil {
			return err
		}
	}
	var err error
	c.strike(func() { err = c.fleet.Agents[0].Freeze() })
	time.Sleep(frozenFor)
	return err
}

// strike lets a fault meet one login of each kind after the target's first answer, and one before its first
// message. It meets no other: whether a fault finds a login's few milliseconds would be luck.
func (c *churn) strike(fault func()) {
	time.Sleep(calm)
	c.between.Lock()
	defer c.between.Unlock()
	for start := time.Now(); c.underWay.Load() > 0 && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
	var ready sync.WaitGroup
	done := make(chan struct{})
	defer close(done)
	for i, kind := range slices.Repeat(c.kinds, 2) {
		ready.Add(1)
		reached := sync.OnceFunc(ready.Done)
		c.caught.Go(func() {
			defer reached()
			err := c.logInOn(c.running, kind, 0, func(conn net.Conn) net.Conn {
				return &pausing{Conn: conn, before: 1 + i/len(c.kinds), pause: func() { reached(); <-done }}
			})
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.struck++; err != nil {
				c.struckFailed++
			}
		})
	}
	ready.Wait()
	fault()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults, c.lastFault = c.faults+1, time.Now()
}

// pausing stops a client before one of its writes.
type pausing struct {
	net.Conn
	before int
	pause  func()
}

func (p *pausing) Write(b []byte) (int, error) {
	if p.before--; p.before == 0 {
		p.pause()
	}
	return p.Conn.Write(b)
}

func (c *churn) countLogin(kind login, n int) {
	defer c.underWay.Add(-1)
	start := time.Now()
	err := c.logIn(c.running, kind, n)
	took := time.Since(start)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made++; err != nil {
		c.failed++
		c.tell(c.name, fmt.Errorf("%s to idp%d.%s, after %.3f s, and %.3f s after fault %d: %w", kind.protocol, n, kind.zone, took.Seconds(), time.Since(c.lastFault).Seconds(), c.faults, err))
	}
	c.slowest = max(c.slowest, took)
}

// logIn uses one of many names, so that lookups meet the faults too.
func (c contender) logIn(running *subject.Running, kind login, n int) error {
	return c.logInOn(running, kind, n, func(conn net.Conn) net.Conn { return conn })
}

func (c contender) logInOn(running *subject.Running, kind login, n int, wrap func(net.Conn) net.Conn) error {
	v := client.Visit{Protocol: kind.protocol, Target: fmt.Sprintf("idp%d.%s:%s", n, kind.zone, kind.port), Roots: c.place.Lab.OriginCA.Pool}
	front := c.front(scenario{front: kind.front})
	conn, err := client.OpenBy(time.Now().Add(giveUp), front, running.Endpoints[front].Address, v.Target)
	if err != nil {
		return err
	}
	defer conn.Close()
	return v.On(wrap(conn))
}
