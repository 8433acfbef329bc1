package gateway

import "time"

// A client that keeps its connections is patient. One that went by an agent, to save a second, would lack the gateway for good.

// WaitFor sets how long a stream waits for a session.
func (p *Pool) WaitFor(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wait = d
}

// extraWait is the patience that [Pool.WaitFor] has asked for, beyond the usual.
func (p *Pool) extraWait() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(0, p.wait-firstWait)
}

// hopeForReturn and its result run with mu held. That tells a patient stream whether a lost gateway is still worth the wait.
// It is at first. For a while after that, the stream has the search look once more, and waits for what it finds.
func (p *Pool) hopeForReturn() (mayReturn func() bool) {
	extra := p.wait - firstWait
	search := p.search
	awaited := -1
	if extra > 0 && search != nil && !search.attempting && time.Since(p.lost) < maxRetry {
		signal(search.urgent)
		awaited = search.rounds
	}
	return func() bool { return time.Since(p.lost) < extra || p.search == search && search.rounds == awaited }
}
